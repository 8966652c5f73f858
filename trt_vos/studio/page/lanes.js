// Draws a lane for each object.

import { find, freshContext } from "./dom.js";
import { doubtsOf } from "./doubts.js";
import { LEFT, measured } from "./scale.js";
import { state, titleOf } from "./store.js";
import { FONT, drawPlayhead } from "./strip.js";

/** @import { Lane, Project, Ranges } from "./types.js" */

export const lanes = find("#lanes", HTMLCanvasElement);
export const LANE = 20;
const BAR = 12;
const EMPTY = "#242933";

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} colour
 */
function hatching(context, colour) {
  const tile = new OffscreenCanvas(6, 6);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  Object.assign(pen, { strokeStyle: `${colour}90`, lineWidth: 1.5 });
  pen.stroke(new Path2D("M-3 3 3-3M0 6 6 0M3 9 9 3"));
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
  function bars(ranges, paint, height = BAR, leastWidth = 1) {
    context.fillStyle = paint;
    for (const [first, last] of ranges) {
      const left = Math.round(xOf(first));
      context.fillRect(
        left,
        -height / 2,
        Math.max(leastWidth, Math.round(xOf(last + 1)) - left),
        height,
      );
    }
  }

  bars([[0, project.clip.frames - 1]], EMPTY);
  if (!lane.marks.length) return;
  bars(lane.stored, hatching(context, lane.colour));
  bars(lane.tracked, lane.colour);
  bars(lane.absent, EMPTY);
  bars(lane.absent, lane.colour, 2);
  const doubts = doubtsOf(project, lane);
  bars(doubts, "#16191f", BAR + 6, 5);
  bars(doubts, "#fbbf24", BAR + 4, 4);
  Object.assign(context, { strokeStyle: "#16191f", lineWidth: 1.5 });
  for (const { frame, absent, ends } of lane.marks) {
    const diamond = new Path2D(`M${xOf(frame + 0.5)} -7l7 7-7 7-7-7z`);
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
  const letters = [...text];
  if (context.measureText(text).width <= room) return text;
  while (letters.length && context.measureText(`${letters.join("")}…`).width > room) letters.pop();
  return `${letters.join("")}…`;
}

/** @param {Project} project */
export function drawLanes(project) {
  const height = Math.max(2, project.objects.length) * LANE;
  lanes.style.height = `${height}px`;
  const context = freshContext(lanes);
  const tracks = new Path2D();
  tracks.rect(LEFT - 7, 0, measured().width + 14, height);
  Object.assign(context, { font: FONT, textBaseline: "middle" });
  for (const [place, lane] of project.objects.entries()) {
    const isSelected = lane.id === state.selected;
    context.save();
    context.translate(0, (place + 0.5) * LANE);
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
