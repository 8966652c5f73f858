// Turns what the pointer does on the picture into marks, zooming and panning.

import { canvas, drag, isInFrame, pointOf, zoomBy } from "./camera.js";
import { edit } from "./edits.js";
import { isOnline, laneOf, state, update, watch } from "./store.js";

/** @import { Gesture } from "./store.js" */
/** @import { Point } from "./types.js" */

const MIN_DRAG = 6; // CSS pixels; less is a click
const [MIDDLE_BUTTON, RIGHT_BUTTON] = [1, 2];
const OPPOSITES = /** @type {const} */ ({
  add: "subtract",
  subtract: "add",
  box: "subtract",
  brush: "eraser",
  eraser: "brush",
});

/** @type {{began: PointerEvent, held: Point, gesture: Gesture | null} | null} */
let press = null;

/** @param {Gesture} gesture */
function editOf({ tool, frame, id, points, radius }) {
  const [[x, y], [lastX, lastY]] = [points[0], points[points.length - 1]];
  if (tool === "box") {
    const box = [Math.min(x, lastX), Math.min(y, lastY), Math.max(x, lastX), Math.max(y, lastY)];
    return { kind: "box", frame, id, box };
  }
  if (tool === "brush" || tool === "eraser") {
    return { kind: "stroke", frame, id, points, radius, erase: tool === "eraser" };
  }
  return { kind: "click", frame, id, x, y, negative: tool === "subtract" };
}

/** @param {Gesture} gesture */
const forget = (gesture) => update({ gestures: state.gestures.filter((x) => x !== gesture) });

/** @param {Gesture} gesture stays on the picture until its mask is there */
async function send(gesture) {
  update({ selected: gesture.id });
  if (laneOf(gesture.id)?.hidden) edit({ kind: "describe", id: gesture.id, hidden: false });
  const edited = await edit(editOf(gesture));
  gesture.revision = edited?.state.project?.masks_revision ?? 0;
  update();
}

export function cancelGesture() {
  const gesture = press?.gesture;
  press = null;
  if (gesture) forget(gesture);
  return Boolean(gesture);
}

canvas.onpointerdown = (event) => {
  const { project, shown } = state;
  if (!project || !shown || press) return;
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  canvas.setPointerCapture(event.pointerId);
  press = { began: event, held: pointOf(event), gesture: null };
  if (state.tool === "pan" || event.button === MIDDLE_BUTTON || event.shiftKey || !isOnline())
    return;
  const tool = event.button === RIGHT_BUTTON || event.altKey ? OPPOSITES[state.tool] : state.tool;
  const id = state.selected ?? project.next_id;
  press.gesture = {
    tool,
    frame: shown.index,
    id,
    points: [press.held],
    radius: state.brushSize / 2,
  };
  const gestures = [...state.gestures, press.gesture];
  update({ gestures, frame: shown.index, isPlaying: false, followsTracking: false });
};

/**
 * @param {PointerEvent} event
 * @param {PointerEvent} began
 */
const isDrag = (event, began) =>
  Math.hypot(event.clientX - began.clientX, event.clientY - began.clientY) >= MIN_DRAG;

canvas.onpointermove = (event) => {
  const point = pointOf(event);
  if (press?.gesture) {
    if (press.gesture.tool === "add" && isDrag(event, press.began)) press.gesture.tool = "box";
    press.gesture.points.push(point);
  } else if (press) {
    return drag(press.held, point);
  }
  update({ pointer: isInFrame(point) ? point : null });
};

canvas.onpointerup = (event) => {
  if (!press) return;
  const { gesture, began } = press;
  press = null;
  if (!gesture) return;
  const isClick = gesture.tool === "add" || gesture.tool === "subtract";
  const isIdle = isClick
    ? !isInFrame(gesture.points[0])
    : gesture.tool === "box" && !isDrag(event, began);
  if (isIdle) forget(gesture);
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
  canvas.style.cursor = state.tool === "pan" ? "grab" : "crosshair";
});
