// Where the frame lies on the canvas. Drawing and clicking share this one mapping.

import { find } from "./dom.js";
import { state, update } from "./store.js";

/** @import { Point } from "./types.js" */

export const canvas = find("#picture", HTMLCanvasElement);
const MARGIN = 10;
const MAX_ZOOM = 64;

function clip() {
  return state.project?.clip ?? { width: 1, height: 1, pixel_aspect: 1 };
}

function fitted() {
  const { width, height, pixel_aspect: aspect } = clip();
  const room = canvas.getBoundingClientRect();
  const zoom = Math.min(
    (room.width - 2 * MARGIN) / (width * aspect),
    (room.height - 2 * MARGIN) / height,
  );
  return { zoom, centre: /** @type {Point} */ ([width / 2, height / 2]) };
}

/** CSS pixels for each line of the frame. */
export const zoom = () => (state.camera ?? fitted()).zoom;

/** From the frame's pixels to the canvas's CSS pixels. */
export function frameToCanvas() {
  const { zoom, centre } = state.camera ?? fitted();
  const room = canvas.getBoundingClientRect();
  const across = zoom * clip().pixel_aspect;
  const [left, top] = [room.width / 2 - centre[0] * across, room.height / 2 - centre[1] * zoom];
  return new DOMMatrix([across, 0, 0, zoom, left, top]);
}

/**
 * @param {MouseEvent} event
 * @returns {Point}
 */
export function pointOf(event) {
  const room = canvas.getBoundingClientRect();
  const onCanvas = { x: event.clientX - room.left, y: event.clientY - room.top };
  const { x, y } = frameToCanvas().inverse().transformPoint(onCanvas);
  return [x, y];
}

/** @param {Point} point */
export const isInFrame = ([x, y]) => x >= 0 && y >= 0 && x < clip().width && y < clip().height;

/**
 * Some of the frame always stays in sight.
 * @param {number} zoom
 * @param {Point} centre
 */
function aim(zoom, [x, y]) {
  const { width, height } = clip();
  const centre = /** @type {Point} */ ([
    Math.min(Math.max(x, 0), width),
    Math.min(Math.max(y, 0), height),
  ]);
  update({ camera: { zoom, centre } });
}

/**
 * @param {number} factor
 * @param {Point | null} fixed the point that stays where it is; by default, the middle
 */
export function zoomBy(factor, fixed = null) {
  const { zoom, centre } = state.camera ?? fitted();
  const fit = fitted().zoom;
  const wanted = Math.max(Math.min(zoom * factor, Math.max(MAX_ZOOM, 2 * fit)), Math.min(fit, 1));
  if (zoom > fit ? wanted <= fit : wanted === fit) return update({ camera: null });
  const [x, y] = fixed ?? centre;
  aim(wanted, [x + ((centre[0] - x) * zoom) / wanted, y + ((centre[1] - y) * zoom) / wanted]);
}

/** One CSS pixel for each of the frame's. */
export const zoomToActualSize = () => aim(1, (state.camera ?? fitted()).centre);

/**
 * Move the frame so that the point that was `held` comes to lie where `now` does.
 * @param {Point} held
 * @param {Point} now
 */
export function drag(held, now) {
  const { zoom, centre } = state.camera ?? fitted();
  aim(zoom, [centre[0] + held[0] - now[0], centre[1] + held[1] - now[1]]);
}
