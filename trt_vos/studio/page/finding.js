// The dialog that finds objects.

import { address } from "./api.js";
import { choice, dialogOf } from "./dialogs.js";
import { byId, find, setText } from "./dom.js";
import { order } from "./edits.js";
import { state, update } from "./store.js";

const COMMON = ["person", "car", "dog"]; // these are listed first
const byClass = find("#by-class", HTMLInputElement);

const { dialog, form } = dialogOf("find", (chosen) => {
  update({ followsTracking: true, isPlaying: false, panel: "objects" });
  const classes = byClass.checked ? chosen.getAll("classes") : null;
  order(address("find"), { frame: state.frame, classes });
});

function showChoice() {
  const lacksClasses = byClass.checked && !new FormData(form).has("classes");
  find("#find-start", HTMLButtonElement).disabled = lacksClasses;
}

form.onchange = showChoice;
byId("classes").onchange = () => (byClass.checked = true);

export function showFind() {
  const known = state.studio?.classes ?? [];
  const names = new Set([...COMMON.filter((name) => known.includes(name)), ...known]);
  const ticks = [...names].map((value) =>
    choice({ type: "checkbox", name: "classes", value }, value),
  );
  byId("classes").replaceChildren(...ticks);
  byClass.disabled = !known.length;
  if (!known.length) setText(byId("classes-note"), "This engine was built without a detector");
  showChoice();
  dialog.showModal();
}
