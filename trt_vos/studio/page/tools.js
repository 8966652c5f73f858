// Turns what the pointer does on the picture into marks, zooming and panning.

import { canvas, drag, isInFrame, pointOf, zoom, zoomBy } from "./camera.js";
import { edit } from "./edits.js";
import { notify } from "./notices.js";
import { isOnline, laneOf, state, titleOf, update, watch } from "./store.js";

/** @import { Gesture } from "./store.js" */
/** @import { Point } from "./types.js" */

// In CSS pixels, the least diagonal and side of a box. A shorter drag is a click that slipped.
const MIN_DIAGONAL = { add: 24, box: 14 };
const MIN_SIDE = 4;
const MAX_POINTS = 5000; // of a stroke in one request
const [MIDDLE_BUTTON, RIGHT_BUTTON] = [1, 2];
const OPPOSITES = /** @type {const} */ ({
  add: "subtract",
  subtract: "add",
  box: "subtract",
  brush: "eraser",
  eraser: "brush",
});

/** @type {{tool: Gesture["tool"] | null, held: Point, gesture: Gesture | null} | null} */
let press = null;

/** @param {Gesture} gesture */
function editsOf({ tool, frame, id, points, radius }) {
  const [[x, y], [lastX, lastY]] = [points[0], points[points.length - 1]];
  if (tool === "box") {
    const box = [Math.min(x, lastX), Math.min(y, lastY), Math.max(x, lastX), Math.max(y, lastY)];
    return [{ kind: "box", frame, id, box }];
  }
  if (tool === "add" || tool === "subtract") {
    return [{ kind: "click", frame, id, x, y, negative: tool === "subtract" }];
  }
  return Array.from({ length: Math.ceil(points.length / MAX_POINTS) }, (_, part) => ({
    ...{ kind: "stroke", frame, id, radius, erase: tool === "eraser", continues: part > 0 },
    points: points.slice(part * MAX_POINTS, (part + 1) * MAX_POINTS + 1),
  }));
}

/** @param {Gesture} gesture */
const forget = (gesture) => update({ gestures: state.gestures.filter((x) => x !== gesture) });

/** @param {Gesture} gesture stays on the picture until its mask is there */
async function send(gesture) {
  update({ selected: gesture.id });
  const lane = laneOf(gesture.id);
  if (lane?.hidden) edit({ kind: "describe", id: gesture.id, hidden: false });
  const replaces =
    gesture.tool === "box" && state.shown?.outlines.some(({ id }) => id === lane?.id);
  const describe =
    lane && replaces ? () => `The box replaced the mask of ${titleOf(lane)}` : undefined;
  const edited = await editsOf(gesture)
    .map((change) => edit(change, describe))
    .at(-1);
  gesture.revision = edited?.state.project?.masks_revision ?? 0;
  update();
}

export function cancelGesture() {
  const gesture = press?.gesture;
  press = null;
  if (gesture) forget(gesture);
  return Boolean(gesture);
}

/** @param {Point} point */
function selectAt(point) {
  const probe = new OffscreenCanvas(1, 1).getContext("2d");
  const under = state.shown?.outlines.findLast(
    ({ id, area }) => !laneOf(id)?.hidden && probe?.isPointInPath(area, ...point),
  );
  if (under) update({ selected: under.id });
}

/**
 * A drag may go far beyond the frame, when that is small on the screen.
 * @param {MouseEvent} event
 * @returns {Point}
 */
function nearPointOf(event) {
  const { width = 0, height = 0 } = state.project?.clip ?? {};
  const [[x, y], reach] = [pointOf(event), Math.max(width, height)];
  return [
    Math.min(Math.max(x, -reach), width + reach),
    Math.min(Math.max(y, -reach), height + reach),
  ];
}

canvas.onpointerdown = (event) => {
  const { project, shown, space } = state;
  if (!project || !shown || press) return;
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  if (event.ctrlKey || event.metaKey) return selectAt(pointOf(event));
  canvas.setPointerCapture(event.pointerId);
  press = { tool: null, held: pointOf(event), gesture: null };
  if (space !== "up") return update({ space: "panned" });
  if (state.tool === "pan" || event.button === MIDDLE_BUTTON || event.shiftKey || !isOnline())
    return;
  const tool = event.button === RIGHT_BUTTON || event.altKey ? OPPOSITES[state.tool] : state.tool;
  const id = state.selected ?? project.next_id;
  const points = [nearPointOf(event)];
  press.tool = tool;
  press.gesture = { tool, frame: shown.index, id, points, radius: state.brushSize / 2 };
  const gestures = [...state.gestures, press.gesture];
  update({ gestures, frame: shown.index, isPlaying: false, followsTracking: false });
};

/**
 * @param {Gesture} gesture
 * @param {number} leastDiagonal
 */
function spansBox({ points }, leastDiagonal) {
  const [first, last] = [points[0], points[points.length - 1]];
  const wide = Math.abs(last[0] - first[0]) * zoom() * (state.project?.clip.pixel_aspect ?? 1);
  const tall = Math.abs(last[1] - first[1]) * zoom();
  return Math.hypot(wide, tall) >= leastDiagonal && Math.min(wide, tall) >= MIN_SIDE;
}

canvas.onpointermove = (event) => {
  const point = pointOf(event);
  if (press?.gesture) {
    const { gesture, tool } = press;
    gesture.points.push(nearPointOf(event));
    if (tool === "add") gesture.tool = spansBox(gesture, MIN_DIAGONAL.add) ? "box" : "add";
  } else if (press) {
    return drag(press.held, point);
  }
  update({ pointer: isInFrame(point) ? point : null });
};

canvas.onpointerup = () => {
  const gesture = press?.gesture;
  press = null;
  if (!gesture) return;
  const isClick = gesture.tool === "add" || gesture.tool === "subtract";
  const isSlip = gesture.tool === "box" && !spansBox(gesture, MIN_DIAGONAL.box);
  if (isSlip) notify("info", "Drag to draw a box, and zoom in for a small one");
  if (isSlip || (isClick && !isInFrame(gesture.points[0]))) forget(gesture);
  else send(gesture);
};

canvas.onpointercancel = cancelGesture;
canvas.onpointerleave = () => update({ pointer: null });
canvas.oncontextmenu = (event) => event.preventDefault();

canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    // A pinch on a trackpad comes as a wheel with Ctrl, in small steps.
    zoomBy(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), pointOf(event));
  },
  { passive: false },
);

watch(() => {
  const shown = state.shown?.revision ?? 0;
  const done = state.gestures.find(({ revision }) => revision !== undefined && revision <= shown);
  if (done) forget(done);
  canvas.style.cursor = state.tool === "pan" || state.space !== "up" ? "grab" : "crosshair";
});
