// The list of objects.

import { byId, make, setIcon } from "./dom.js";
import { edit } from "./edits.js";
import { isOnline, laneOf, state, titleOf, update, watch } from "./store.js";

/** @import { Lane } from "./types.js" */

const list = byId("objects");
/** @type {Map<number, {item: HTMLLIElement, show: (lane: Lane) => void}>} */
const rows = new Map();
let revealed = state.selected;

/** @param {number} id */
function newRow(id) {
  /**
   * @param {"name" | "class_name" | "colour"} key
   * @param {Partial<HTMLInputElement>} properties
   */
  function field(key, properties) {
    const input = make("input", { type: "text", maxLength: 200, spellcheck: false, ...properties });
    input.onchange = () => edit({ kind: "describe", id, [key]: input.value });
    input.onkeydown = ({ key: pressed }) => {
      if (pressed === "Escape") input.value = laneOf(id)?.[key] ?? "";
      if (pressed === "Escape" || pressed === "Enter") input.blur();
    };
    input.onfocus = () => update({ selected: id });
    return input;
  }

  const fields = {
    colour: field("colour", { type: "color", ariaLabel: "Colour" }),
    name: field("name", { className: "name", ariaLabel: "Name", placeholder: `Object ${id}` }),
    class_name: field("class_name", {
      className: "class",
      ariaLabel: "Class",
      placeholder: "No class",
    }),
  };
  const hide = make("button", {
    onclick: () => edit({ kind: "describe", id, hidden: !laneOf(id)?.hidden }),
  });
  const remove = make("button", { onclick: () => edit({ kind: "delete", id }) });
  setIcon(remove, "remove");
  const item = make(
    "li",
    {},
    fields.colour,
    make("div", {}, fields.name, fields.class_name),
    hide,
    remove,
  );
  item.onclick = ({ target }) => {
    if (target instanceof Element && !target.closest("button")) update({ selected: id });
  };

  /** @param {Lane} lane */
  function show(lane) {
    for (const key of /** @type {const} */ (["colour", "name", "class_name"])) {
      const isEdited =
        state.unsaved || (fields[key] === document.activeElement && key !== "colour");
      if (!isEdited || !item.isConnected) fields[key].value = lane[key] ?? "";
    }
    item.ariaCurrent = String(id === state.selected);
    item.classList.toggle("is-hidden", lane.hidden);
    hide.title = hide.ariaLabel = `${lane.hidden ? "Show" : "Hide"} ${titleOf(lane)}`;
    remove.title = remove.ariaLabel = `Remove ${titleOf(lane)}`;
    setIcon(hide, lane.hidden ? "hidden" : "shown");
  }
  return { item, show };
}

/** @type {unknown[]} */
let drawnFrom = [];

watch(() => {
  const lanes = state.project?.objects ?? [];
  const sources = [lanes, state.selected, state.unsaved, isOnline()];
  if (sources.every((source, n) => source === drawnFrom[n])) return;
  drawnFrom = sources;
  list.inert = !isOnline();
  for (const [id, { item }] of rows) {
    if (laneOf(id)) continue;
    item.remove();
    rows.delete(id);
  }
  for (const [place, lane] of lanes.entries()) {
    const row = rows.get(lane.id) ?? newRow(lane.id);
    rows.set(lane.id, row);
    row.show(lane);
    if (!row.item.isConnected) list.insertBefore(row.item, list.children[place] ?? null);
  }
  const selected = rows.get(state.selected ?? 0);
  if (selected && revealed !== state.selected) {
    selected.item.scrollIntoView({ block: "nearest" });
    revealed = state.selected;
  }
});
