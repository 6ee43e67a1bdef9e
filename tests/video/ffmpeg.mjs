// Generates clips with ffmpeg, and gets reference pixels and timestamps from ffmpeg and ffprobe.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

/** A temporary working directory for ffmpeg. Commands are split at whitespace, and their paths are relative to it. */
export class FfmpegWorkspace {
  directory = fs.mkdtempSync(path.join(os.tmpdir(), "tensorspan video "));

  #run(program, command) {
    const args = ["-v", "error", ...command.trim().split(/\s+/)];
    return execFileSync(program, args, { cwd: this.directory, maxBuffer: 1 << 30, stdio: "pipe" });
  }

  runFfmpeg(command) {
    return this.#run("ffmpeg", `-y ${command}`);
  }

  runFfprobe(name, entries, options = "") {
    return JSON.parse(this.#run("ffprobe", `-of json -show_entries ${entries} ${options} ${name}`));
  }

  /** Returns the presentation time of each frame, in seconds. */
  getTimestamps(name) {
    const { frames } = this.runFfprobe(name, "frame=best_effort_timestamp_time", "-select_streams v");
    return frames.map((frame) => Number(frame.best_effort_timestamp_time));
  }

  /** Returns every frame as RGB. The default `scaling` rounds accurately and upsamples chroma by nearest neighbor. */
  decodeRgb(name, filters = "null", scaling = "-sws_flags neighbor+accurate_rnd+full_chroma_int") {
    const output = `-vf ${filters},settb=1,setpts=N -r 1 ${scaling} -pix_fmt rgb24 -f rawvideo -`;
    return this.runFfmpeg(`-reinit_filter 0 -i ${name} -an ${output}`);
  }

  /** Returns the audio track as interleaved samples. `options` are ffmpeg's output options. */
  decodeAudio(name, options = "") {
    return new Float32Array(new Uint8Array(this.runFfmpeg(`-i ${name} -vn ${options} -f f32le -`)).buffer);
  }

  getPath(name) {
    return path.join(this.directory, name);
  }

  readFile(name) {
    return fs.readFileSync(this.getPath(name));
  }

  writeFile(name, content) {
    fs.writeFileSync(this.getPath(name), content);
  }

  remove() {
    fs.rmSync(this.directory, { recursive: true, force: true });
  }
}

/** Returns ffmpeg's input options for a test pattern whose frames are all distinct. */
export function getPatternInput({ size = "96x64", rate = 25, frames = 30 } = {}) {
  return `-f lavfi -i testsrc2=size=${size}:rate=${rate},hue=H=n/3,trim=end_frame=${frames}`;
}
