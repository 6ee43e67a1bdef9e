// Test helpers that run both in Node and in a page.

export async function fetchBytes(url) {
  return new Uint8Array(await (await fetch(url)).arrayBuffer());
}

/** Returns the mean absolute difference of two arrays. */
export function getMeanError(actual, expected) {
  if (actual.length !== expected.length) return Infinity;
  let sum = 0;
  for (let index = 0; index < actual.length; index++) sum += Math.abs(actual[index] - expected[index]);
  return sum / actual.length;
}

/** Returns the status and message with which `promise` rejects, in a form that can leave a page. */
export function captureError(promise) {
  return promise.then(
    () => ({ status: "no error", message: "" }),
    (error) => ({ status: error.status ?? error.name, message: error.message }),
  );
}

/** Returns `count` distinct RGB frames of smooth, saturated gradients. */
export function createGradients(count, height, width) {
  return new Uint8Array(count * height * width * 3).map((_, offset) => {
    const channel = offset % 3;
    const pixel = Math.floor(offset / 3);
    const x = pixel % width;
    const y = Math.floor(pixel / width) % height;
    const frame = Math.floor(pixel / width / height);
    return 128 + 110 * Math.sin([x / 30, y / 25, (x + y) / 40][channel] + frame / 3 + channel * 2);
  });
}

/** Returns interleaved samples that are silent except for a tone from 0.5 to 0.75 seconds in the first channel. */
export function createBeep(frameCount, sampleRate, channelCount) {
  return new Float32Array(frameCount * channelCount).map((_, index) => {
    const time = index / channelCount / sampleRate;
    return index % channelCount === 0 && time >= 0.5 && time < 0.75 ? 0.5 * Math.sin(2 * Math.PI * 440 * time) : 0;
  });
}

/** Returns 0.5 seconds of mono samples, with a short pulse that peaks at each of `peakTimes`, in seconds. */
export function createPulses(sampleRate, peakTimes) {
  const getPulse = (time) => 0.8 * Math.exp(-((time / 0.0004) ** 2)) * Math.cos(2 * Math.PI * 1000 * time);
  const getSample = (_, index) => peakTimes.reduce((sum, peakTime) => sum + getPulse(index / sampleRate - peakTime), 0);
  return new Float32Array(Math.round(sampleRate / 2)).map(getSample);
}
