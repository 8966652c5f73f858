// The tabs over the lists, and the list of finished exports.

import { address } from "./api.js";
import { byId, find, make, setText } from "./dom.js";
import { watchedDoubts } from "./doubts.js";
import { state, update, watch, watchOnly } from "./store.js";
import { dateText } from "./words.js";

/** @import { ExportFile } from "./types.js" */

/**
 * @param {ExportFile} file
 * @param {string} project its part of the address; by default, the open one
 */
export function downloadLink({ format, ending, name }, project = "") {
  const href = address(`${project}exports/${format}`, { ending }).href;
  return make("a", { href, download: "", title: name }, ending ? name : `${name}.zip`);
}

/**
 * @param {ExportFile} file
 * @param {string} [project]
 */
export function exportRow(file, project) {
  const age = file.is_current ? "" : ", before the latest changes";
  return make("li", {}, downloadLink(file, project), make("small", {}, dateText(file.time) + age));
}

const counts = {
  objects: () => state.project?.objects.length,
  review: () => watchedDoubts().length,
  exports: () => state.project?.exports.length,
};

for (const [panel, count] of Object.entries(counts)) {
  const tab = find(`[data-panel=${panel}]`, HTMLButtonElement);
  tab.onclick = () => update({ panel });
  watch(() => {
    tab.ariaPressed = String(state.panel === panel);
    byId(`${panel}-panel`).hidden = state.panel !== panel;
    setText(find("small", HTMLElement, tab), String(count() || ""));
  });
}

watchOnly(
  () => [state.project?.clip.key, JSON.stringify(state.project?.exports)],
  () => byId("exports").replaceChildren(...(state.project?.exports ?? []).map((x) => exportRow(x))),
);
