// Generates and caches synthetic photos and music, with the high-frequency detail that makes real ones slow to decode.
import fs from "node:fs";
import path from "node:path";
import { runProgram } from "../../scripts/process.mjs";
import { cacheDirectory } from "../../scripts/tools/download.mjs";
import { createRandomBytes } from "../../tests/support/scratch.mjs";

/** Returns the bytes of the cached file `name`. If it is absent, `generate(path)` writes it first. */
function readCached(name, generate) {
  const file = path.join(cacheDirectory, "media", name);
  if (!fs.existsSync(file)) {
    const temporaryFile = path.join(path.dirname(file), `partial-${name}`);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    generate(temporaryFile);
    fs.renameSync(temporaryFile, file);
  }
  return new Uint8Array(fs.readFileSync(file));
}

/** Sums noise at several scales. Finer scales have lower amplitudes, and the finest are gray. */
function renderNoise(vips, width, height) {
  let sum = vips.Image.black(width, height, { bands: 3 }).add(128);
  for (const cellSize of [1, 2, 4, 16, 64, 256]) {
    const columns = Math.ceil(width / cellSize);
    const rows = Math.ceil(height / cellSize);
    const bands = cellSize < 16 ? 1 : 3;
    const grid = vips.Image.newFromMemory(
      createRandomBytes(columns * rows * bands, cellSize),
      columns,
      rows,
      bands,
      "uchar",
    );
    const layer = grid.resize(cellSize, { kernel: "linear" }).crop(0, 0, width, height);
    sum = sum.add(layer.subtract(128).multiply(0.04 * cellSize ** 0.45));
  }
  return sum.cast("uchar").copy({ interpretation: "srgb" });
}

/** Returns a photo that libvips encodes with `options`, in the format of the extension of `name`. */
export function generatePhoto(vips, name, width, height, options = {}) {
  return readCached(name, (file) =>
    fs.writeFileSync(file, renderNoise(vips, width, height).writeToBuffer(path.extname(name), options)),
  );
}

/** Returns frequency-modulated chords over pink noise, as 44.1 kHz stereo that ffmpeg encodes with `options`. */
export function generateMusic(name, seconds, ...options) {
  const buildChord = (root) =>
    [1, 1.5, 2.52, 4, 6.01].map((ratio) => `0.08*sin(2*PI*${root * ratio}*t+3*sin(${ratio}*t))`);
  const graph = [
    `aevalsrc=${buildChord(220).join("+")}|${buildChord(165).join("+")}:s=44100[chords]`,
    "anoisesrc=c=pink:a=0.1:r=44100:seed=1[left];anoisesrc=c=pink:a=0.1:r=44100:seed=2[right]",
    "[left][right]amerge[noise];[chords][noise]amix",
  ].join(";");
  return readCached(name, (file) =>
    runProgram("ffmpeg", ["-v", "error", "-y", "-filter_complex", graph, "-t", `${seconds}`, ...options, file]),
  );
}
