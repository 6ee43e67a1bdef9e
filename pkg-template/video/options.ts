import type { ResizeOptions } from "../image/options.js";
import type { IoOptions } from "../source/open.js";

/** The options of `peekVideo`. */
export interface PeekVideoOptions extends IoOptions {
  /**
   * Counts the frames of a remote WebM or Matroska file from its cues, if they indicate a constant frame rate, instead of
   * reading the whole file. If key frames were forced at fixed times, dropped frames between them are not detected.
   */
  trustCues?: boolean;
}

/** The options of `VideoReader.open`. The resize options and `toneMap` are the default for every call. */
export interface OpenVideoOptions extends PeekVideoOptions, Omit<FrameOptions, "signal"> {}

/** The options of a call that decodes frames. */
export interface FrameOptions extends ResizeOptions {
  /** Converts HLG and PQ video to BT.709. It has no effect on other video. */
  toneMap?: boolean;
  /** Aborts this call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** Selects the frames to decode: `indices`, or else every `step`th from `start` up to but not including `stop`. */
export interface BatchOptions extends FrameOptions {
  /** Frame indices, which may repeat and be in any order. */
  indices?: Iterable<number>;
  /** 0 by default. */
  start?: number;
  /** The end of the clip by default. */
  stop?: number;
  /** 1 by default. */
  step?: number;
}
