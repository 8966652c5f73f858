// The page's state. Each part of the page watches it, and nothing else.

/** @import { Lane, Point, Project, Ranges, Status, Studio } from "./types.js" */
/** @import { Outline } from "./outlines.js" */

/**
 * @typedef {"add" | "subtract" | "box" | "brush" | "eraser" | "pan"} Tool
 *
 * @typedef {object} Shown the frame that is on the screen
 * @property {number} index
 * @property {string} name
 * @property {number} time
 * @property {ImageBitmap} picture
 * @property {Status} status
 * @property {Outline[]} outlines
 * @property {number} revision of its masks
 * @property {string} look how the server has drawn the picture
 *
 * @typedef {object} Gesture a mark that is being drawn, or whose mask has not come yet
 * @property {Exclude<Tool, "pan">} tool
 * @property {number} frame
 * @property {number} id
 * @property {Point[]} points
 * @property {number} radius
 * @property {number} [revision] of the masks that will show it
 */

export const state = {
  studio: /** @type {Studio | null} */ (null),
  project: /** @type {Project | null} */ (null),
  connection: /** @type {"connecting" | "open" | "lost" | "refused"} */ ("connecting"),
  unsaved: 0, // edits on their way
  frame: 0, // the one that is wanted
  shown: /** @type {Shown | null} */ (null),
  frameFailure: /** @type {string | null} */ (null),
  prepared: /** @type {number | null} */ (null), // the frame on which clicks are quick
  isPreparing: false,
  isPlaying: false,
  isScrubbing: false,
  followsTracking: false,
  selected: /** @type {number | null} */ (null),
  tool: /** @type {Tool} */ ("add"),
  view: /** @type {"overlay" | "matte" | "cutout" | "blurred"} */ ("overlay"),
  backdrop: /** @type {string | null} */ (null), // behind a cut-out; null for chequers
  edging: /** @type {Record<string, string>} */ ({}), // the export dialog's options for a blur
  panel: "objects",
  naming: /** @type {number | null} */ (null), // the object whose name is to get the keyboard
  isStopping: false, // the server has yet to hear of it
  space: /** @type {"up" | "held" | "panned"} */ ("up"),
  brushSize: 20, // across, in the frame's pixels
  camera: /** @type {{zoom: number, centre: Point} | null} */ (null), // null fits the frame
  pointer: /** @type {Point | null} */ (null),
  hover: /** @type {Outline | null} */ (null),
  gestures: /** @type {Gesture[]} */ ([]),
};

/** @type {(() => void)[]} */
const watchers = [];
let isDue = false;

/** @param {() => void} watcher is called after each batch of changes */
export function watch(watcher) {
  watchers.push(watcher);
}

/** @param {Partial<typeof state>} changes */
export function update(changes = {}) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const watcher of watchers) watcher();
  });
}

/** @param {Lane} lane */
export const titleOf = (lane) => lane.name ?? `Object ${lane.id}`;

/** @param {number | null} id */
export const laneOf = (id) => state.project?.objects.find((lane) => lane.id === id);

/** Whether tracking or an export that the person asked for is under way. */
export const isBusy = () => Boolean(state.project?.activity?.is_asked);

/** Whether new work may be asked for. It waits for what is stopping. */
export const isFree = () => !isBusy() || state.isStopping || state.project?.activity?.is_stopping;

/**
 * @param {Ranges} ranges
 * @param {number} index
 */
export const holds = (ranges, index) =>
  ranges.some(([first, last]) => first <= index && index <= last);

export const isOnline = () => state.connection === "open" && state.project !== null;

/** @param {number} index */
export function seek(index) {
  const last = (state.project?.clip.frames ?? 1) - 1;
  update({ frame: Math.max(0, Math.min(last, index)), followsTracking: false, isPlaying: false });
}

/**
 * Like `watch`, for what is costly to draw.
 * @param {() => unknown[]} sources
 * @param {() => void} watcher is called when any of them is no longer the same
 */
export function watchOnly(sources, watcher) {
  /** @type {unknown[]} */
  let latest = [];
  watch(() => {
    const now = sources();
    if (now.every((source, n) => source === latest[n]) && latest.length) return;
    latest = now;
    watcher();
  });
}
