// Says what is going on, and what to do next.

import { byId, find, make, setText } from "./dom.js";
import { doubtsOn, reasonFor, watchedDoubts } from "./doubts.js";
import { laneStatus } from "./lanes.js";
import { isBusy, laneOf, state, titleOf, watch } from "./store.js";
import { clock, counted, roughly, sentence } from "./words.js";

/** @import { Project } from "./types.js" */

const MAX_REASONS = 3;
const PHASES = {
  waiting: "Starting",
  reading: "Reading the clip",
  settling: "Refining",
  finding: "Finding objects",
  tracking: "Tracking",
  finishing: "Writing the overlay",
  exporting: "Exporting",
};

/** @param {Project} project */
function activityText({ activity, failure, left_forward, left_backward, tracked, searching }) {
  if (activity?.is_asked) {
    const { phase, done, total, seconds_left: left } = activity;
    if (activity.is_stopping) return "Stopping…";
    const estimate = left === null ? "" : `, about ${roughly(left)} left`;
    return total ? `${PHASES[phase]}: ${done} of ${total}${estimate}` : `${PHASES[phase]}…`;
  }
  const left = left_forward + left_backward;
  if (failure) return "Stopped by an error";
  if (searching.length) return `${counted(left, "frame")} to search`;
  return left ? `${counted(left, "frame")} to track` : tracked.length ? "Up to date" : "";
}

/** @param {Project} project */
function hint(project) {
  const lane = laneOf(state.selected);
  const isPainting = state.tool === "brush" || state.tool === "eraser";
  if (isBusy())
    return "You can scrub and play meanwhile. A new mark stops the tracking; what is done stays.";
  if (!lane?.marks.length) {
    const what = lane ? titleOf(lane) : "an object";
    return isPainting
      ? `Paint over ${what}.`
      : `Click on ${what} in the picture, or drag a box round it.${lane ? "" : " Find marks objects for you."}`;
  }
  if (project.searching.length)
    return `Press T to go on searching for: ${project.searching.join(", ")}.`;
  if (project.left_forward + project.left_backward) {
    return project.stored.length
      ? "Where a click changes too little, paint or drag a box. Press T to track what is not up to date."
      : "Click to add a part, and right-click to take one away. Press N for another object, and T to track.";
  }
  return watchedDoubts().length
    ? "Press D for the next doubt. Mend the mask and track again, or press C to dismiss it."
    : "No frame is in doubt. Play the clip to check it, then export.";
}

/**
 * @param {Project} project
 * @returns {string[][]} each one's class and text
 */
function badges(project) {
  const { activity } = project;
  const { shown, frameFailure, isPreparing, isPlaying } = state;
  if (frameFailure) return state.connection === "open" ? [["error", sentence(frameFailure)]] : [];
  if (!shown) return [];
  const isMarked = project.objects.some((lane) => lane.marks.length);
  const isRefining = activity && !activity.is_asked && !activity.is_stopping;
  const statuses = {
    untracked: isMarked ? "Not tracked yet" : "",
    outdated: isMarked ? "Out of date" : "",
    draft: isRefining ? "Refining…" : "A draft, until tracking comes here",
    marked: "",
    tracked: "",
  };
  const isOutside = shown.index < project.start || shown.index > (project.end ?? Infinity);
  const doubts = doubtsOn(shown.index);
  const own = doubts.filter(({ id }) => id === state.selected);
  const reasons = (own.length ? own : doubts).slice(0, MAX_REASONS).map(reasonFor);
  const lane = laneOf(state.selected);
  const status = lane?.marks.length && !own.length ? laneStatus(lane, shown.index) : "";
  return [
    ...reasons.map((text) => ["doubt", text]),
    ["", lane && /absent|recognised/.test(status) ? `${titleOf(lane)}: ${status}` : ""],
    ["", isOutside ? "Outside the range" : statuses[shown.status]],
    ["", isPreparing && !isPlaying ? "Getting ready for clicks…" : ""],
  ].filter(([, text]) => text);
}

/** @param {Project} project */
function showProgress(project) {
  const { activity } = project;
  const progress = find("#progress", HTMLProgressElement);
  setText(byId("activity"), (byId("activity").title = activityText(project)));
  progress.hidden = byId("stop").hidden = !isBusy();
  byId("tracking").hidden = isBusy();
  if (activity?.total) progress.value = activity.done / activity.total;
  else progress.removeAttribute("value");
}

let badgesShown = "";

/** @param {Project} project */
function show(project) {
  const { shown, unsaved } = state;
  setText(byId("saved"), unsaved ? "Saving…" : project.objects.length ? "Saved" : "");
  byId("saved").title = `In ${project.clip.out}`;
  const ownName = shown && Number(shown.name) !== shown.index ? `   ${shown.name}` : "";
  setText(byId("last-frame"), `/ ${project.clip.frames - 1}`);
  setText(byId("time"), `   ${clock(shown?.time ?? 0)}${ownName}`);
  setText(byId("hint"), hint(project));
  const lane = laneOf(state.selected);
  byId("hint").classList.toggle("is-minor", project.stored.length > 0);
  byId("on-frame").hidden = !lane || state.panel === "exports";
  setText(byId("selected-title"), lane ? titleOf(lane) : "");
  byId("go-to-object").hidden = Boolean(shown?.outlines.some(({ id }) => id === lane?.id));

  const doubts = watchedDoubts().length;
  byId("doubts").hidden = !doubts;
  setText(find("#doubts span", HTMLElement), `${doubts} to check`);

  const found = badges(project);
  if (badgesShown !== JSON.stringify(found)) {
    badgesShown = JSON.stringify(found);
    byId("badges").replaceChildren(
      ...found.map(([className, text]) => make("span", { className }, text)),
    );
  }
  showProgress(project);
}

watch(() => {
  const { studio, project } = state;
  document.body.classList.toggle("has-clip", project !== null);
  byId("welcome").hidden = !studio || project !== null;
  setText(byId("engine"), studio?.engine ?? "");
  setText(byId("title"), project?.clip.name ?? "trt-vos studio");
  byId("title").title = project?.clip.name ?? "";
  document.title = project ? `${project.clip.name} – trt-vos studio` : "trt-vos studio";
  if (project) show(project);
});
