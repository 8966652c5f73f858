// What the longer commands do.

import { address } from "./api.js";
import { dismiss, doubtAtHand, listedDoubts } from "./doubts.js";
import { edit, order } from "./edits.js";
import { isBusy, seek, state, update } from "./store.js";
import { cancelGesture } from "./tools.js";

/** @import { Lane } from "./types.js" */

/** @param {"undo" | "redo"} kind */
export async function travel(kind) {
  const edited = await edit({ kind });
  if (typeof edited?.frame === "number") seek(edited.frame);
  if (edited?.id) update({ selected: edited.id });
}

/** @param {"both" | "forward" | "backward"} direction */
export function track(direction) {
  update({ followsTracking: true, isPlaying: false });
  order(address("track", { direction }));
}

export async function stop() {
  if (cancelGesture() || !(isBusy() || state.followsTracking)) return;
  update({ isStopping: true });
  await order(address("stop"));
  update({ isStopping: false });
}

export function newObject() {
  const id = Math.max(state.project?.next_id ?? 1, (state.selected ?? 0) + 1);
  edit({ kind: "describe", id });
  const marksAnew = state.tool !== "subtract" && state.tool !== "eraser" && state.tool !== "pan";
  update({
    selected: id,
    naming: id,
    panel: "objects",
    tool: marksAnew ? state.tool : state.studio?.takes_clicks ? "add" : "brush",
  });
}

/** @param {number} step */
export function selectNext(step) {
  const ids = state.project?.objects.map((lane) => lane.id) ?? [];
  update({ selected: ids.at((ids.indexOf(state.selected ?? 0) + step) % ids.length) ?? null });
}

/**
 * After the last place comes the first.
 * @param {{frame: number, id: number}[]} places
 * @param {number} step 1 or -1
 */
function goToNext(places, step) {
  /** @type {(a: {frame: number, id: number}, b: typeof a) => number} */
  const compare = (a, b) => (a.frame - b.frame || a.id - b.id) * step;
  const here = { frame: state.frame, id: state.selected ?? 0 };
  const place = places.sort(compare).find((x) => compare(x, here) > 0) ?? places.at(0);
  if (!place) return;
  seek(place.frame);
  update({ selected: place.id });
}

/** @param {number} step */
export function goToDoubt(step) {
  update({ panel: "review" });
  goToNext(listedDoubts(), step);
}

export function dismissAndGoOn() {
  const doubt = doubtAtHand();
  if (!doubt) return;
  dismiss([doubt]);
  goToNext(
    listedDoubts().filter((x) => x !== doubt),
    1,
  );
}

/** @param {Lane} lane */
export function goToObject({ shown, first_frame }) {
  const next = shown.find(([first]) => first > state.frame) ?? shown.at(0);
  seek(next?.[0] ?? first_frame ?? state.frame);
}

/** @param {number} step */
export function goToMark(step) {
  const lanes = state.project?.objects ?? [];
  goToNext(
    lanes.flatMap(({ id, marks }) =>
      marks.filter((x) => !x.is_found).map(({ frame }) => ({ frame, id })),
    ),
    step,
  );
}

export function play() {
  const { project, frame, isPlaying } = state;
  const isAtEnd = project && (frame === project.end || frame === project.clip.frames - 1);
  seek(isAtEnd && !isPlaying ? project.start : frame);
  update({ isPlaying: !isPlaying });
}

/** @param {number} factor */
export function resizeBrush(factor) {
  const size =
    factor > 1 ? Math.ceil(state.brushSize * factor) : Math.floor(state.brushSize * factor);
  update({ brushSize: Math.max(1, Math.min(200, size)) });
}

/** On the frame where it is already, a bound is lifted. @param {"start" | "end"} bound */
export function setBound(bound) {
  const { project, frame } = state;
  const value = project?.[bound] !== frame ? frame : bound === "start" ? 0 : null;
  edit({ kind: "span", start: project?.start, end: project?.end, [bound]: value });
}
