// The recent projects, which are listed while no clip is open.

import { address, request } from "./api.js";
import { byId, make, once } from "./dom.js";
import { order } from "./edits.js";
import { complain } from "./notices.js";
import { exportRow } from "./panels.js";
import { state, watchOnly } from "./store.js";
import { counted, dateText } from "./words.js";

/** @import { Summary } from "./types.js" */

/** @param {Summary} project */
function newCard({ key, name, folder, time, objects, status, exports }) {
  const statuses = {
    unmarked: "Nothing is marked yet",
    unfinished: `${counted(objects, "object")}, with frames to track`,
    complete: `${counted(objects, "object")}, up to date`,
    no_clip: "Its video has been moved or deleted",
  };
  const picture = make("img", { alt: "", loading: "lazy" });
  if (status !== "no_clip") picture.src = address(`projects/${key}/thumbnail`).href;
  const open = make(
    "button",
    { title: `${name}, in ${folder}`, disabled: status === "no_clip" },
    picture,
    make("b", {}, name),
    make("span", {}, statuses[status]),
    make("small", {}, dateText(time)),
  );
  open.onclick = once(() => order(address(`projects/${key}/open`)));
  return make(
    "li",
    {},
    open,
    make("ul", {}, ...exports.map((x) => exportRow(x, `projects/${key}/`))),
  );
}

async function list() {
  /** @type {Summary[]} */
  const projects = await (await request(address("projects"))).json();
  byId("projects").replaceChildren(...projects.map(newCard));
  byId("recent").hidden = !projects.length;
}

watchOnly(
  () => [state.connection, state.project === null],
  () => state.connection === "open" && !state.project && list().catch(complain),
);
