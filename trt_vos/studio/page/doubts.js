// The frames that deserve a look.

import { titleOf } from "./store.js";

/** @import { Lane, Project, Ranges } from "./types.js" */

/**
 * @param {Ranges} ranges
 * @param {number} index
 */
const holds = (ranges, index) => ranges.some(([first, last]) => first <= index && index <= last);

/** @param {Ranges} ranges */
function joined(ranges) {
  /** @type {Ranges} */
  const result = [];
  for (const [first, last] of ranges.toSorted((a, b) => a[0] - b[0])) {
    const latest = result.at(-1);
    if (latest && first <= latest[1] + 1) latest[1] = Math.max(latest[1], last);
    else result.push([first, last]);
  }
  return result;
}

/**
 * @param {Project} project
 * @param {Lane} lane
 */
export function doubtsOf(project, lane) {
  const cuts = /** @type {Ranges} */ (project.cuts.map((cut) => [cut, cut]));
  return lane.marks.length ? joined([...lane.uncertain, ...lane.jumps, ...cuts]) : [];
}

/** @param {Project} project */
const watched = (project) => project.objects.filter((lane) => !lane.hidden);

/**
 * The frames on which a stretch of doubtful ones begins, in order, each with the first such object.
 * @param {Project} project
 */
export function doubtStarts(project) {
  const starts = watched(project).flatMap((lane) =>
    doubtsOf(project, lane).map(([frame]) => ({ frame, id: lane.id })),
  );
  starts.sort((a, b) => a.frame - b.frame);
  return starts.filter(({ frame }, n) => frame !== starts[n - 1]?.frame);
}

/**
 * @param {Project} project
 * @param {number} index
 */
export function reasonsOn(project, index) {
  const reasons = watched(project).flatMap((lane) => {
    if (holds(lane.uncertain, index)) return [`${titleOf(lane)}: the tracker is unsure`];
    return holds(lane.jumps, index) ? [`${titleOf(lane)}: its size jumps`] : [];
  });
  return project.cuts.includes(index) ? ["A new shot begins", ...reasons] : reasons;
}
