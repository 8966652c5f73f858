// The list of objects.

import { byId, find, make, once, setIcon } from "./dom.js";
import { edit } from "./edits.js";
import { remove } from "./identities.js";
import { laneOf, state, titleOf, update, watchOnly } from "./store.js";

/** @import { Lane } from "./types.js" */

const list = byId("objects");
const filter = find("#filter", HTMLInputElement);
/** @type {Map<number, ReturnType<typeof newRow>>} */
const rows = new Map();
let revealed = state.selected;

/**
 * What is typed is saved at once, and is undone as one edit.
 * @param {number} id
 * @param {"name" | "class_name" | "colour"} key
 * @param {Partial<HTMLInputElement>} properties
 */
function newField(id, key, properties) {
  const input = make("input", { type: "text", maxLength: 200, spellcheck: false, ...properties });
  let [before, continues] = ["", false];
  function save() {
    // Half of an emoji is left where the length's limit cuts one.
    edit({ kind: "describe", id, [key]: input.value.replace(/\p{Surrogate}/gu, ""), continues });
    continues = true;
  }
  input[key === "colour" ? "onchange" : "oninput"] = save;
  input.onkeydown = ({ key: pressed, isComposing }) => {
    if (isComposing) return;
    if (pressed === "Escape" && input.value !== before) {
      input.value = before;
      save();
    }
    if (pressed === "Escape" || pressed === "Enter") input.blur();
  };
  input.onfocus = () => {
    [before, continues] = [input.value, false];
    update({ selected: id });
  };
  input.onblur = () => update();
  return input;
}

/** @param {number} id */
function newRow(id) {
  const fields = {
    colour: newField(id, "colour", { type: "color", ariaLabel: "Colour" }),
    name: newField(id, "name", {
      className: "name",
      ariaLabel: "Name",
      placeholder: `Object ${id}`,
    }),
    class_name: newField(id, "class_name", {
      className: "class",
      ariaLabel: "Class",
      placeholder: "No class",
    }),
  };
  const [hide, bin] = [make("button"), make("button")];
  setIcon(bin, "remove");
  const item = make("li", {}, ...Object.values(fields), hide, bin);
  item.onclick = ({ target }) => {
    if (target instanceof Element && !target.closest("button")) update({ selected: id });
  };

  /** @param {Lane} lane */
  function show(lane) {
    for (const key of /** @type {const} */ (["colour", "name", "class_name"])) {
      const isEdited =
        state.unsaved || (fields[key] === document.activeElement && key !== "colour");
      if (!isEdited || !item.isConnected) fields[key].value = lane[key] ?? "";
      if (key !== "colour") fields[key].title = lane[key] ?? "";
    }
    const words = `${titleOf(lane)} ${lane.class_name ?? ""}`.toLowerCase();
    item.hidden = !words.includes(filter.value.trim().toLowerCase()) && id !== state.selected;
    item.classList.toggle("is-hidden", lane.hidden);
    hide.title = hide.ariaLabel = `${lane.hidden ? "Show" : "Hide"} ${titleOf(lane)}`;
    bin.title = bin.ariaLabel = `Remove ${titleOf(lane)}`;
    hide.onclick = () => edit({ kind: "describe", id, hidden: !lane.hidden });
    bin.onclick = once(() => remove(lane));
    setIcon(hide, lane.hidden ? "hidden" : "shown");
  }
  return { item, show, name: fields.name };
}

function drawRows() {
  const ids = state.project?.objects.map(({ id }) => id) ?? [];
  // A new object has its row before the server has heard of it, so that no typing is lost.
  if (state.unsaved && state.selected && !laneOf(state.selected)) ids.push(state.selected);
  for (const [id, { item }] of rows) {
    if (ids.includes(id)) continue;
    item.remove();
    rows.delete(id);
  }
  for (const [place, id] of ids.entries()) {
    const [row, lane] = [rows.get(id) ?? newRow(id), laneOf(id)];
    rows.set(id, row);
    if (lane) row.show(lane);
    row.item.ariaCurrent = String(id === state.selected);
    if (!row.item.isConnected) list.insertBefore(row.item, list.children[place] ?? null);
  }
  const selected = rows.get(state.selected ?? 0);
  if (selected && revealed !== state.selected && state.panel === "objects") {
    selected.item.scrollIntoView({ block: "nearest" });
    revealed = state.selected;
  }
  if (state.naming) {
    byId("objects-panel").hidden = false; // nothing hidden takes the keyboard
    rows.get(state.naming)?.name.focus();
    update({ naming: null });
  }
}

filter.oninput = () => update();

watchOnly(
  () => [state.project?.clip.out],
  () => {
    rows.clear();
    list.replaceChildren();
    filter.value = "";
  },
);
watchOnly(() => {
  const { project, selected, unsaved, naming, panel } = state;
  return [project, selected, unsaved, naming, panel, filter.value, document.activeElement];
}, drawRows);
