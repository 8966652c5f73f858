// The export dialog, and the download that follows it.

import { address, post } from "./api.js";
import { byId, find, make, setText } from "./dom.js";
import { editsDone } from "./edits.js";
import { complain, notify } from "./notices.js";
import { state, titleOf, watch } from "./store.js";
import { counted } from "./words.js";

const [EDGES, VIDEO] = [
  ["grow", "feather"],
  ["grow", "feather", "fps"],
];
/** @type {Record<string, Record<string, [title: string, about: string, options: string[]]>>} */
const FORMATS = {
  "For editing and compositing": {
    prores: ["ProRes 4444", "The objects cut out, with alpha and sound", VIDEO],
    webm: ["WebM", "The same, small, for the web", VIDEO],
    matte: ["Matte video", "White on black", VIDEO],
    blur: ["Blurred video", "The source, with the objects blurred", [...VIDEO, "blur"]],
    exr: ["EXR frames", "A named layer for each object", EDGES],
  },
  "For labelling": {
    coco: ["COCO", "Images, masks, track ids and scores", []],
    yolo: ["YOLO", "Images and polygons, for segmentation", []],
    cvat: ["CVAT for video", "Tracks of polygons", []],
    mots: ["MOTS", "Images and instance masks", []],
  },
};

const dialog = find("#export", HTMLDialogElement);
const form = find("form", HTMLFormElement, dialog);
/** @type {{clip: string, after: number} | null} the export that this tab waits for */
let awaited = null;

function showOptions() {
  const chosen = new FormData(form);
  const format = String(chosen.get("format"));
  const taken = Object.values(FORMATS).flatMap((group) => group[format]?.[2] ?? []);
  for (const label of byId("export-options").querySelectorAll("label")) {
    const input = find("input", HTMLInputElement, label);
    const hasOwnRate = input.name === "fps" && state.project?.clip.is_video;
    label.hidden = input.disabled = !taken.includes(input.name) || Boolean(hasOwnRate);
    if (EDGES.includes(input.name)) input.placeholder = format === "blur" ? "auto" : "0";
  }
  find("#export-start", HTMLButtonElement).disabled = !chosen.has("objects");
}

export function showExport() {
  const { project } = state;
  if (!project) return;
  const choices = project.objects
    .filter((lane) => lane.marks.length)
    .map((lane) => {
      const properties = { type: "checkbox", name: "objects", value: String(lane.id) };
      return make(
        "label",
        {},
        make("input", { ...properties, checked: !lane.hidden }),
        ` ${titleOf(lane)}`,
      );
    });
  byId("export-objects").replaceChildren(...choices);
  const left = project.left_forward + project.left_backward;
  setText(byId("export-note"), left ? `${counted(left, "frame")} will be tracked first.` : "");
  showOptions();
  dialog.showModal();
}

byId("formats").append(
  ...Object.entries(FORMATS).map(([group, formats]) => {
    const choices = Object.entries(formats).map(([value, [title, about]]) => {
      const radio = make("input", {
        type: "radio",
        name: "format",
        value,
        checked: value === "prores",
      });
      return make("label", {}, radio, make("span", {}, title, make("small", {}, about)));
    });
    return make("fieldset", {}, make("legend", {}, group), ...choices);
  }),
);
form.onchange = showOptions;
byId("export-cancel").onclick = () => dialog.close();

form.onsubmit = async () => {
  const chosen = new FormData(form);
  /** @type {Record<string, unknown>} */
  const order = { format: chosen.get("format"), objects: chosen.getAll("objects").map(Number) };
  for (const name of [...VIDEO, "blur"])
    if (chosen.get(name)) order[name] = Number(chosen.get(name));
  await editsDone();
  if (!state.project) return;
  awaited = { clip: state.project.clip.key, after: state.project.exported?.number ?? 0 };
  await post(address("exports"), order).catch(complain);
};

watch(() => {
  const { project } = state;
  const exported = project?.exported;
  if (!exported || awaited?.clip !== project.clip.key || exported.number <= awaited.after) return;
  awaited = null;
  const href = address(`exports/${exported.format}`).href;
  const link = make("a", { href, download: "" }, "Download again");
  notify("info", `Exported to ${project.clip.out}/exports/${exported.name}`, { stays: true, link });
  for (const warning of exported.warnings) notify("warning", warning, { stays: true });
  link.click();
});
