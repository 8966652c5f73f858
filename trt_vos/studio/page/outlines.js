// Masks as paths that follow the pixels' edges, and so are exact at any zoom.

/** @import { Point, Shape } from "./types.js" */
/** @typedef {{id: number, area: Path2D, edge: Path2D, top: Point}} Outline */

/**
 * @param {Shape} shape
 * @returns {Outline}
 */
export function outlineOf({ id, top, rows }) {
  const area = new Path2D();
  const edge = new Path2D();
  /** @type {number[]} */
  let above = [];
  for (const [offset, row] of [...rows, []].entries()) {
    const y = top + offset;
    for (let n = 0; n < row.length; n += 2) area.rect(row[n], y, row[n + 1] - row[n], 1);
    for (const x of row) {
      edge.moveTo(x, y);
      edge.lineTo(x, y + 1);
    }
    // Between two rows, the edge runs wherever just one of them is inside.
    const changes = [...above, ...row].sort((a, b) => a - b);
    for (let n = 0; n < changes.length; n += 2) {
      if (changes[n] === changes[n + 1]) continue;
      edge.moveTo(changes[n], y);
      edge.lineTo(changes[n + 1], y);
    }
    above = row;
  }
  return { id, area, edge, top: [(rows[0][0] + rows[0][1]) / 2, top] };
}
