// Which frames the timeline shows, and where each lies along it.

import { find } from "./dom.js";
import { state, update } from "./store.js";

export const strip = find("#strip", HTMLCanvasElement);
export const LEFT = 132; // the lanes' names come before it
const RIGHT = 14;
const FEWEST_FRAMES = 20;

/** @type {{key: string, first: number, count: number} | null} */
let zoomed = null;

/** The frames in sight; `first` need not be whole. */
export function inSight() {
  const clip = state.project?.clip;
  return zoomed && zoomed.key === clip?.key ? zoomed : { first: 0, count: clip?.frames ?? 1 };
}

/** Measured once, for drawing many frames. */
export function measured() {
  const { first, count } = inSight();
  const width = strip.clientWidth - LEFT - RIGHT;
  return {
    first,
    count,
    width,
    /** The left edge of a frame. */
    xOf: (/** @type {number} */ index) => LEFT + ((index - first) * width) / count,
    frameAt: (/** @type {number} */ x) => first + ((x - LEFT) * count) / width,
  };
}

/**
 * @param {number} first
 * @param {number} count
 */
export function bringInSight(first, count) {
  const clip = state.project?.clip;
  if (!clip) return;
  const start = Math.max(0, Math.min(first, clip.frames - count));
  zoomed = count < clip.frames ? { key: clip.key, first: start, count } : null;
  update();
}

/**
 * @param {number} factor
 * @param {number} fixed the frame that stays where it is
 */
export function zoomTimeline(factor, fixed) {
  const { first, count } = inSight();
  const wanted = Math.max(FEWEST_FRAMES, count / factor);
  bringInSight(fixed - ((fixed - first) * wanted) / count, wanted);
}
