// The list of frames that deserve a look.

import { byId, find, make, once, setIcon } from "./dom.js";
import { edit } from "./edits.js";
import { laneOf, seek, state, titleOf, update, watch, watchOnly } from "./store.js";
import { counted, framesText, sentence } from "./words.js";

/** @import { Doubt, Ranges } from "./types.js" */

const REASONS = {
  maybe_here: "it may be in this shot",
  unrecognised: "it is not recognised after the cut",
  cut: "it is followed across a cut",
  vanishes: "it vanishes",
  appears: "it appears",
  uncertain: "the tracker is unsure",
  jumps: "its size jumps",
};
const list = byId("review");
const onlySelected = find("#only-selected", HTMLInputElement);

/** Those of the objects that are not hidden, in the order of their frames. */
export function watchedDoubts() {
  const hidden = new Set(state.project?.objects.filter((lane) => lane.hidden).map(({ id }) => id));
  return state.project?.doubts.filter(({ id }) => !hidden.has(id)) ?? [];
}

/** Those that the list shows, and that the keys lead to. */
export const listedDoubts = () =>
  watchedDoubts().filter(({ id }) => !onlySelected.checked || id === state.selected);

/** @param {number} index */
export const doubtsOn = (index) =>
  watchedDoubts().filter(({ first, last }) => first <= index && index <= last);

/** The selected object's doubt on this frame. */
export const doubtAtHand = () => doubtsOn(state.frame).find(({ id }) => id === state.selected);

/** @param {Doubt} doubt */
function titleFor({ id }) {
  const lane = laneOf(id);
  return lane ? titleOf(lane) : "";
}

/** @param {Doubt} doubt */
export const reasonFor = (doubt) => `${titleFor(doubt)}: ${REASONS[doubt.reason]}`;

/** @param {Doubt[]} doubts */
export function dismiss(doubts) {
  /** @type {Record<number, Ranges>} */
  const frames = {};
  for (const { id, first, last } of doubts) (frames[id] ??= []).push([first, last]);
  const describe = () => `Dismissed ${counted(doubts.length, "doubt")}`;
  return edit({ kind: "dismiss", frames }, doubts.length > 1 ? describe : undefined);
}

/** @param {Doubt} doubt */
function newRow(doubt) {
  const { id, frame, first, last, reason } = doubt;
  const go = make(
    "button",
    { className: "go", title: reasonFor(doubt) },
    make("span", {}, make("b", {}, titleFor(doubt)), `, ${framesText(first, last)}`),
    make("small", {}, sentence(REASONS[reason])),
  );
  go.onclick = () => {
    seek(frame);
    update({ selected: id });
  };
  const done = make("button", {
    title: "Dismiss for good (C)",
    onclick: once(() => dismiss([doubt])),
  });
  done.ariaLabel = "Dismiss for good";
  setIcon(done, "tick");
  const row = make("li", {}, go, done);
  row.dataset.place = [id, first].join();
  return row;
}

onlySelected.onchange = () => update();
byId("dismiss-listed").onclick = () => dismiss(listedDoubts());
let listed = "";

watchOnly(
  () => [state.panel, state.project, state.selected, onlySelected.checked],
  () => {
    if (state.panel !== "review") return;
    const doubts = listedDoubts();
    find("#dismiss-listed", HTMLButtonElement).disabled = !doubts.length;
    const text = JSON.stringify([doubts, doubts.map(titleFor)]);
    if (text !== listed) list.replaceChildren(...doubts.map(newRow));
    listed = text;
  },
);

watch(() => {
  if (state.panel !== "review") return;
  const doubt = doubtAtHand();
  const row = list.querySelector(`[data-place="${doubt?.id},${doubt?.first}"]`);
  const earlier = list.querySelector("[aria-current]");
  if (row === earlier) return;
  earlier?.removeAttribute("aria-current");
  row?.setAttribute("aria-current", "true");
  row?.scrollIntoView({ block: "nearest" });
});
