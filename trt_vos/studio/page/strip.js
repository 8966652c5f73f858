// Draws the top of the timeline: a ruler and thumbnails. It also draws what crosses all of it.

import { freshContext } from "./dom.js";
import { LEFT, measured, strip } from "./scale.js";
import { state } from "./store.js";
import { thumbnail } from "./thumbnails.js";
import { clock } from "./words.js";

/** @import { Project } from "./types.js" */

const RULER = 17;
const PICTURE = 40;
const MIN_TICK_GAP = 80;
export const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;

/**
 * Dims the frames outside the range, and draws the cuts and the playhead.
 * @param {CanvasRenderingContext2D} context
 * @param {Project} project
 * @param {number} height
 */
export function drawPlayhead(context, { start, end, clip, cuts }, height) {
  const { xOf } = measured();
  context.fillStyle = "#f87171";
  for (const cut of cuts) context.fillRect(Math.round(xOf(cut)) - 1, 0, 2, height);
  context.fillStyle = "#16191fc0";
  context.fillRect(xOf(0), 0, xOf(start) - xOf(0), height);
  if (end !== null) context.fillRect(xOf(end + 1), 0, xOf(clip.frames) - xOf(end + 1), height);
  context.fillStyle = "#0008";
  context.fillRect(xOf(state.frame + 0.5) - 2, 0, 4, height);
  context.fillStyle = "#fff";
  context.fillRect(xOf(state.frame + 0.5) - 1, 0, 2, height);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Project} project
 */
function drawThumbnails(context, { clip }) {
  const { first, count, width, xOf } = measured();
  const natural = (PICTURE * clip.width * clip.pixel_aspect) / clip.height;
  const least = (Math.max(natural, PICTURE) * 0.75 * count) / width;
  const each = 2 ** Math.max(0, Math.ceil(Math.log2(least))); // frames; so zooming reuses them
  for (let index = Math.floor(first / each) * each; index < first + count; index += each) {
    const [left, wide] = [xOf(index), xOf(each) - xOf(0) - 1];
    const picture = thumbnail(index, Math.floor(each / 2));
    context.fillStyle = "#20242d";
    context.fillRect(left, RULER, wide, PICTURE);
    if (!picture) continue;
    const sourceWide = picture.width * Math.min(1, wide / natural);
    const sourceTall = picture.height * Math.min(1, natural / wide);
    const [x, y] = [(picture.width - sourceWide) / 2, (picture.height - sourceTall) / 2];
    context.drawImage(picture, x, y, sourceWide, sourceTall, left, RULER, wide, PICTURE);
  }
}

/** @param {CanvasRenderingContext2D} context */
function drawRuler(context) {
  const { first, count, width, xOf } = measured();
  const least = Math.max(1, (MIN_TICK_GAP * count) / width);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = decade * ([1, 2, 5].find((factor) => decade * factor >= least) ?? 10);
  context.fillStyle = "#98a1b2";
  for (let index = Math.ceil(first / step) * step; index < first + count; index += step) {
    context.fillRect(Math.round(xOf(index)), 4, 1, RULER - 6);
    context.fillText(String(index), xOf(index) + 5, RULER - 5);
  }
}

/** @param {Project} project */
export function drawStrip(project) {
  const context = freshContext(strip);
  const { clip } = project;
  Object.assign(context, { font: FONT, fillStyle: "#98a1b2" });
  context.fillText(`${clip.width} × ${clip.height}`, 14, RULER + 16, LEFT - 20);
  const rate = Number(clip.rate.toFixed(2));
  context.fillText(
    `${clock(clip.frames / clip.rate).slice(0, -3)} at ${rate} fps`,
    14,
    RULER + 32,
    LEFT - 20,
  );
  context.rect(LEFT, 0, measured().width, strip.clientHeight);
  context.clip();
  drawRuler(context);
  drawThumbnails(context, project);
  drawPlayhead(context, project, strip.clientHeight);
}
