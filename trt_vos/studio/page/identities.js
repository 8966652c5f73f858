// Removing, splitting and joining objects, and leaving one out of some frames.

import { choice, dialogOf } from "./dialogs.js";
import { byId, find, setText } from "./dom.js";
import { edit } from "./edits.js";
import { laneOf, state, titleOf, update } from "./store.js";
import { framesText } from "./words.js";

/** @import { Lane } from "./types.js" */

/** @type {Lane} the object that the open dialog is about */
let subject;

/** @param {Lane} lane */
export const remove = (lane) =>
  edit({ kind: "delete", id: lane.id }, () => `Removed ${titleOf(lane)}`);

/** @param {Lane} lane */
export async function split(lane) {
  const { frame } = state;
  const part = frame > (lane.first_frame ?? 0) ? `From frame ${frame} on` : `Before frame ${frame}`;
  const change = { kind: "split", frame, id: lane.id };
  const edited = await edit(change, ({ id }) => `${part}, ${titleOf(lane)} is now Object ${id}`);
  if (edited) update({ selected: edited.id });
}

const joining = dialogOf("join", (chosen) => {
  const [kept, other] = [subject, laneOf(Number(chosen.get("other")))];
  if (!other) return;
  const done = `${titleOf(other)} is now part of ${titleOf(kept)}`;
  edit({ kind: "join", id: kept.id, other: other.id }, () => done);
});

/** @param {Lane} lane the first and last frames on which it shows */
const extentOf = ({ shown, first_frame }) => [
  shown.at(0)?.[0] ?? first_frame ?? 0,
  shown.at(-1)?.[1] ?? first_frame ?? 0,
];

/** @param {Lane} lane those that begin where it ends, or end where it begins, come first */
export function showJoin(lane) {
  subject = lane;
  const [first, last] = extentOf(lane);
  const gapTo = (/** @type {Lane} */ other) =>
    Math.min(Math.abs(extentOf(other)[0] - last), Math.abs(first - extentOf(other)[1]));
  const others = state.project?.objects.filter((x) => x.id !== lane.id && x.marks.length) ?? [];
  const choices = others
    .sort((a, b) => gapTo(a) - gapTo(b))
    .map((other) => {
      const [from, to] = extentOf(other);
      const about = [other.class_name, framesText(from, to)].filter(Boolean).join(", ");
      const properties = { type: "radio", name: "other", value: String(other.id), required: true };
      return choice(properties, titleOf(other), about);
    });
  setText(byId("join-title"), `Which object is the same as ${titleOf(lane)}?`);
  byId("join-choices").replaceChildren(...choices);
  joining.dialog.showModal();
}

const leaving = dialogOf("leave-out", (chosen) => {
  const [first, last] = ["first", "last"].map((x) => Number(chosen.get(x))).sort((a, b) => a - b);
  const done = `Marked ${titleOf(subject)} absent on ${framesText(first, last)}`;
  edit({ kind: "leave_out", id: subject.id, frames: [[first, last]] }, () => done);
});

/** @param {{first?: number, last?: number}} bounds by default, those of the clip */
function choose({ first = 0, last }) {
  const end = (state.project?.clip.frames ?? 1) - 1;
  for (const [name, value] of Object.entries({ first, last: last ?? end })) {
    Object.assign(find(`[name=${name}]`, HTMLInputElement, leaving.form), { value, max: end });
  }
}

function chooseShot() {
  const cuts = state.project?.cuts ?? [];
  const next = cuts.find((cut) => cut > state.frame);
  choose({ first: cuts.findLast((cut) => cut <= state.frame), last: next && next - 1 });
}

byId("this-shot").onclick = chooseShot;
byId("from-start").onclick = () => choose({ last: state.frame });
byId("to-end").onclick = () => choose({ first: state.frame });

/** @param {Lane} lane */
export function showLeaveOut(lane) {
  subject = lane;
  setText(byId("leave-out-title"), `Where is ${titleOf(lane)} absent?`);
  if (state.project?.cuts.length) chooseShot();
  else choose({ first: state.frame });
  leaving.dialog.showModal();
}
