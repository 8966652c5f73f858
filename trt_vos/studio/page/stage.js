// Draws the frame, its masks and its marks.

import { canvas, frameToCanvas, zoom } from "./camera.js";
import { byId, freshContext, onNextPaint, setText } from "./dom.js";
import { wantedLook } from "./frames.js";
import { laneOf, state, watch } from "./store.js";
import { FONT } from "./strip.js";

/** @import { Gesture, Shown } from "./store.js" */
/** @import { Corners, Point } from "./types.js" */
/** @typedef {CanvasRenderingContext2D} Context */

const CRISP_FROM = 3; // the zoom from which pixels are drawn as squares
const LABEL_LETTERS = 20;
const SQUARE = 10; // of the chequerboard

/**
 * A line of the same width at any zoom.
 * @param {Context} context
 * @param {Path2D} path in the frame's pixels
 * @param {string} colour
 * @param {number} width
 */
function trace(context, path, colour, width) {
  const placed = new Path2D();
  placed.addPath(path, frameToCanvas());
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "square" });
  context.stroke(placed);
}

/**
 * @param {Context} context
 * @param {() => void} draw works in the frame's pixels
 */
function inFrame(context, draw) {
  const { a, b, c, d, e, f } = frameToCanvas();
  context.save();
  context.transform(a, b, c, d, e, f);
  draw();
  context.restore();
}

/**
 * @param {Context} context
 * @param {Path2D} area
 * @param {string} colour
 */
function tint(context, area, colour) {
  inFrame(context, () => {
    context.fillStyle = colour;
    context.fill(area);
  });
}

const chequers = (() => {
  const tile = new OffscreenCanvas(2 * SQUARE, 2 * SQUARE);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  context.fillStyle = "#4b505a";
  context.fillRect(0, 0, 2 * SQUARE, 2 * SQUARE);
  context.fillStyle = "#3a3e47";
  for (const place of [0, SQUARE]) context.fillRect(place, place, SQUARE, SQUARE);
  return tile;
})();

/**
 * @param {Context} context
 * @param {Point} point the label stands on it
 * @param {string} text
 * @param {string} colour
 * @param {boolean} isSelected
 */
function drawLabel(context, [frameX, frameY], text, colour, isSelected) {
  const { x, y } = frameToCanvas().transformPoint({ x: frameX, y: frameY });
  Object.assign(context, { font: `600 ${FONT}`, textAlign: "center" });
  const [wide, bottom] = [context.measureText(text).width + 8, Math.max(y - 2, 15)];
  context.fillStyle = isSelected ? colour : "#0c0e12c0";
  context.fillRect(x - wide / 2, bottom - 15, wide, 15);
  context.fillStyle = isSelected ? "#0c0e12" : colour;
  context.fillText(text, x, bottom - 4);
}

/**
 * @param {Context} context
 * @param {Shown} shown
 */
function drawFrame(context, { picture, outlines }) {
  const visible = outlines.flatMap((outline) => {
    const lane = laneOf(outline.id);
    return lane && !lane.hidden ? [{ ...outline, colour: lane.colour, name: lane.name }] : [];
  });
  const all = new Path2D();
  for (const { area } of state.view === "overlay" ? [] : visible) all.addPath(area);
  const { a, d, e, f } = frameToCanvas();
  context.fillStyle =
    state.view === "cutout"
      ? (state.backdrop ?? context.createPattern(chequers, "repeat") ?? "")
      : "#000";
  context.fillRect(e, f, picture.width * a, picture.height * d);
  if (state.view === "matte") return tint(context, all, "#fff");
  inFrame(context, () => {
    if (state.view === "cutout") context.clip(all);
    context.imageSmoothingEnabled = zoom() < CRISP_FROM;
    context.drawImage(picture, 0, 0);
  });
  for (const { id, area, edge, colour } of state.view === "overlay" ? visible : []) {
    tint(context, area, `${colour}${id === state.selected ? "70" : "55"}`);
    trace(context, edge, colour, id === state.selected ? 1.75 : 1.25);
  }
  if (state.view !== "overlay" || (state.project?.objects.length ?? 0) < 2) return;
  for (const { id, top, colour, name } of visible) {
    drawLabel(
      context,
      top,
      [...(name ?? String(id))].slice(0, LABEL_LETTERS).join(""),
      colour,
      id === state.selected,
    );
  }
}

/**
 * @param {Context} context
 * @param {Point} point
 * @param {boolean} isNegative
 */
function drawClick(context, [frameX, frameY], isNegative) {
  const { x, y } = frameToCanvas().transformPoint({ x: frameX, y: frameY });
  const dot = new Path2D();
  dot.arc(x, y, 7, 0, 2 * Math.PI);
  const fillStyle = isNegative ? "#dc2626" : "#16a34a";
  Object.assign(context, { fillStyle, strokeStyle: "#fff", lineWidth: 1.5, lineCap: "butt" });
  context.fill(dot);
  context.stroke(dot);
  context.stroke(new Path2D(`M${x - 3.5} ${y}h7${isNegative ? "" : `M${x} ${y - 3.5}v7`}`));
}

/**
 * @param {Context} context
 * @param {Corners} corners
 * @param {string} colour
 */
function drawBox(context, [left, top, right, bottom], colour) {
  const box = new Path2D();
  box.rect(left, top, right - left, bottom - top);
  context.setLineDash([5, 6]);
  trace(context, box, colour, 1.5);
  context.setLineDash([]);
}

/**
 * @param {Context} context
 * @param {Gesture} gesture
 */
function drawGesture(context, { tool, id, points, radius }) {
  const [first, last] = [points[0], points[points.length - 1]];
  if (tool === "add" || tool === "subtract") return drawClick(context, first, tool === "subtract");
  if (tool === "box") return drawBox(context, [...first, ...last], "#fff");
  inFrame(context, () => {
    const strokeStyle = tool === "eraser" ? "#000000a0" : `${laneOf(id)?.colour ?? "#ffffff"}a0`;
    Object.assign(context, {
      strokeStyle,
      lineWidth: 2 * radius,
      lineCap: "round",
      lineJoin: "round",
    });
    context.stroke(new Path2D(`M${first}L${points.join("L")}`));
  });
}

/**
 * The selected object's marks, and what the pointer is about to do.
 * @param {Context} context
 * @param {number} index
 */
function drawMarks(context, index) {
  const { hover, pointer, tool } = state;
  if (hover) {
    tint(context, hover.area, "#ffffff38");
    trace(context, hover.edge, "#fff", 1.25);
  }
  const lane = laneOf(state.selected);
  const marked =
    state.view === "overlay" &&
    lane &&
    !lane.hidden &&
    lane.marks.find((mark) => mark.frame === index);
  if (marked) {
    if (marked.box) drawBox(context, marked.box, lane.colour);
    for (const point of marked.points) drawClick(context, point, false);
    for (const point of marked.negative_points) drawClick(context, point, true);
  }
  for (const gesture of state.gestures) if (gesture.frame === index) drawGesture(context, gesture);
  if (pointer && (tool === "brush" || tool === "eraser")) {
    const ring = new Path2D();
    ring.arc(...pointer, state.brushSize / 2, 0, 2 * Math.PI);
    trace(context, ring, "#000", 3);
    trace(context, ring, "#fff", 1);
  }
}

const redraw = onNextPaint(() => {
  const { shown } = state;
  if (!canvas.clientWidth) return;
  const context = freshContext(canvas);
  if (shown) {
    drawFrame(context, shown);
    drawMarks(context, shown.index);
  }
  setText(byId("zoom"), `${Math.round(100 * zoom())}%`);
  // What has been drawn, for the tests and the benchmark.
  canvas.dataset.frame = String(shown?.index ?? "");
  canvas.dataset.status = shown?.status ?? "";
  canvas.dataset.settled = String(
    shown?.revision === state.project?.masks_revision &&
      shown?.look === wantedLook() &&
      !state.gestures.length &&
      !state.unsaved,
  );
  canvas.dataset.hover = String(state.hover !== null);
});

watch(redraw);
new ResizeObserver(redraw).observe(canvas);
