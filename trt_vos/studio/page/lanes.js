// Draws a lane for each object.

import { byId, find, freshContext } from "./dom.js";
import { LEFT, measured, strip } from "./scale.js";
import { holds, state, titleOf } from "./store.js";
import { FONT, drawPlayhead } from "./strip.js";

/** @import { Lane, Project, Ranges } from "./types.js" */

export const lanes = find("#lanes", HTMLCanvasElement);
export const LANE = 20;
const BAR = 12;
const EMPTY = "#242933";
const MOST_LETTERS = 40;

/**
 * @param {Lane} lane
 * @param {number} index
 */
export function laneStatus(lane, index) {
  if (holds(lane.absent_frames, index)) return "marked absent";
  if (holds(lane.shown, index)) return "tracked";
  if (holds(lane.unrecognised, index)) return "not recognised after a cut";
  if (holds(lane.absent, index)) return "absent";
  return holds(lane.stored, index) && !holds(lane.tracked, index) ? "out of date" : "not tracked";
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} colour
 * @param {string} lines a path on a tile of 6 by 6 pixels
 */
function pattern(context, colour, lines) {
  const tile = new OffscreenCanvas(6, 6);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  Object.assign(pen, { strokeStyle: colour, lineWidth: 1.75 });
  pen.stroke(new Path2D(lines));
  return context.createPattern(tile, "repeat") ?? colour;
}

/**
 * @param {CanvasRenderingContext2D} context with the lane's middle at y = 0
 * @param {Project} project
 * @param {Lane} lane
 */
function drawBars(context, project, lane) {
  const { xOf } = measured();
  /**
   * @param {Ranges} ranges
   * @param {string | CanvasPattern} paint
   */
  function bars(ranges, paint, height = BAR, leastWidth = 1, top = -height / 2) {
    context.fillStyle = paint;
    for (const [first, last] of ranges) {
      const left = Math.round(xOf(first));
      context.fillRect(left, top, Math.max(leastWidth, Math.round(xOf(last + 1)) - left), height);
    }
  }

  bars([[0, project.clip.frames - 1]], EMPTY);
  if (!lane.marks.length) return;
  bars(lane.stored, pattern(context, `${lane.colour}90`, "M-3 3 3-3M0 6 6 0M3 9 9 3"));
  bars([...lane.tracked, ...lane.absent], EMPTY);
  bars(lane.shown, lane.colour);
  bars(lane.absent, lane.colour, 2);
  bars(lane.unrecognised, pattern(context, lane.colour, "M1 0v6"), 4);
  /** @type {Ranges} */
  const doubts = project.doubts.filter(({ id }) => id === lane.id).map((x) => [x.first, x.last]);
  bars(doubts, "#16191f", 5, 4, BAR / 2 - 2);
  bars(doubts, "#fbbf24", 4, 4, BAR / 2 - 1);
  Object.assign(context, { strokeStyle: "#16191f", lineWidth: 1.5 });
  for (const { frame, absent, ends, is_found } of lane.marks) {
    const r = is_found ? 4 : 7;
    const diamond = new Path2D(`M${xOf(frame + 0.5)} ${-r}l${r} ${r} ${-r} ${r} ${-r} ${-r}z`);
    context.fillStyle = absent || ends ? "#98a1b2" : "#fff";
    context.fill(diamond);
    context.stroke(diamond);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function shortened(context, text, room) {
  const letters = [...text].slice(0, MOST_LETTERS);
  if (context.measureText(text).width <= room) return text;
  while (letters.length && context.measureText(`${letters.join("")}…`).width > room) letters.pop();
  return `${letters.join("")}…`;
}

/** @param {Project} project only the lanes that are in sight are drawn */
export function drawLanes(project) {
  const [timeline, whole] = [byId("timeline"), Math.max(2, project.objects.length) * LANE];
  byId("lane-room").style.height = `${whole}px`;
  const height = Math.min(whole, timeline.clientHeight - strip.clientHeight);
  lanes.style.height = `${height}px`;
  const context = freshContext(lanes);
  const tracks = new Path2D();
  tracks.rect(LEFT - 7, 0, measured().width + 14, height);
  Object.assign(context, { font: FONT, textBaseline: "middle" });
  for (const [place, lane] of project.objects.entries()) {
    const isSelected = lane.id === state.selected;
    const middle = (place + 0.5) * LANE - timeline.scrollTop;
    if (middle < -LANE || middle > height + LANE) continue;
    context.save();
    context.translate(0, middle);
    context.globalAlpha = lane.hidden ? 0.35 : 1;
    context.fillStyle = lane.colour;
    context.fillRect(isSelected ? 0 : 2, -BAR / 2, isSelected ? 6 : 2, BAR);
    context.fillStyle = isSelected ? "#fff" : "#98a1b2";
    context.fillText(shortened(context, titleOf(lane), LEFT - 26), 14, 0);
    context.clip(
      new Path2D(`M${LEFT - 7} ${-LANE}h${measured().width + 14}v${2 * LANE}H${LEFT - 7}z`),
    );
    drawBars(context, project, lane);
    context.restore();
  }
  context.clip(tracks);
  drawPlayhead(context, project, height);
}
