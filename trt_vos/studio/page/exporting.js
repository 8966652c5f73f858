// The export dialog, and the download that follows it.

import { address, newKey } from "./api.js";
import { choice, dialogOf } from "./dialogs.js";
import { byId, find, make, setText } from "./dom.js";
import { order } from "./edits.js";
import { notify } from "./notices.js";
import { downloadLink } from "./panels.js";
import { state, titleOf, update, watch } from "./store.js";
import { counted } from "./words.js";

const EDGES = ["grow", "feather", "hard"];
const VIDEO = [...EDGES, "fps"];
const LABELS = ["classes", "every", "skip_doubtful"];
const NUMBERS = ["grow", "feather", "blur", "fps", "val", "every"];
const STYLES = { blur: "Blur", mosaic: "Mosaic", solid: "Solid black" };
/** @type {Record<string, string[]>} the first is the default */
const ENDINGS = { matte: [".mov", ".mp4"], blur: [".mp4", ".mov"] };
/** @type {Record<string, Record<string, [title: string, about: string, options: string[]]>>} */
const FORMATS = {
  "For editing and compositing": {
    prores: ["ProRes 4444", "The objects cut out, with alpha and sound", VIDEO],
    webm: ["WebM", "The same, small, for the web", VIDEO],
    mp4: ["MP4", "The objects over a new colour", [...VIDEO, "background"]],
    matte: ["Matte video", "White on black", [...VIDEO, "ending"]],
    blur: [
      "Blurred video",
      "The source, with the objects concealed",
      ["grow", "feather", "fps", "ending", "style", "blur"],
    ],
    exr: ["EXR frames", "A named layer for each object", EDGES],
  },
  "For labelling": {
    coco: ["COCO", "Images, masks, track ids and scores", [...LABELS, "val"]],
    yolo: ["YOLO", "Images and polygons, for segmentation", [...LABELS, "val"]],
    cvat: ["CVAT for video", "Tracks of polygons", LABELS],
    mots: ["MOTS", "Images and instance masks", LABELS],
  },
};

const { dialog, form } = dialogOf("export", async (chosen) => {
  const ticket = newKey();
  const classes = String(chosen.get("classes") ?? "").split(",");
  const options = {
    ...Object.fromEntries(
      NUMBERS.filter((x) => chosen.get(x)).map((x) => [x, Number(chosen.get(x))]),
    ),
    format: chosen.get("format"),
    ending: chosen.get("ending"),
    style: chosen.get("style") ?? "blur",
    hard: chosen.has("hard"),
    background: chosen.get("background") ?? undefined,
    skip_doubtful: chosen.has("skip_doubtful"),
    objects: chosen.getAll("objects").map(Number),
    classes: classes.map((name) => name.trim()).filter(Boolean),
    ticket,
  };
  // The ticket outlasts a reload, and no other tab has it.
  if (await order(address("exports"), options)) sessionStorage.setItem("ticket", ticket);
  update();
});
const ending = find("[name=ending]", HTMLSelectElement, form);
const styles = [
  find("[name=style]", HTMLSelectElement, form),
  find("#view-style", HTMLSelectElement),
];

/** What the person should know before this export starts. */
function showNote() {
  const [{ project }, chosen] = [state, new FormData(form)];
  if (!project) return;
  const ids = chosen.getAll("objects").map(Number);
  const left = project.left_forward + project.left_backward;
  const doubts = project.doubts.filter(({ id }) => ids.includes(id)).length;
  const isMade = project.exports.some(
    (x) => x.format === chosen.get("format") && x.ending === (chosen.get("ending") ?? x.ending),
  );
  const notes = [
    doubts ? `${counted(doubts, "doubt")} ${doubts === 1 ? "remains" : "remain"} to check.` : "",
    left ? `${counted(left, "frame")} will be tracked first.` : "",
    doubts || left ? "" : "No doubts remain.",
    isMade ? "It replaces the last export in this format." : "",
  ];
  setText(byId("export-note"), notes.filter(Boolean).join(" "));
  find("#export-start", HTMLButtonElement).disabled = !ids.length;
}

/** The blurred view shows what these options would give. */
function shareEdging() {
  const values = ["grow", "feather", "blur"]
    .map((name) => find(`[name=${name}]`, HTMLInputElement, form))
    .filter((input) => input.value && input.validity.valid)
    .map(({ name, value }) => [name, value]);
  update({ edging: { ...Object.fromEntries(values), style: styles[0].value } });
}

function showOptions() {
  const format = String(new FormData(form).get("format"));
  const taken = Object.values(FORMATS).flatMap((group) => group[format]?.[2] ?? []);
  for (const label of byId("export-options").querySelectorAll("label")) {
    const field = /** @type {HTMLInputElement} */ (label.control);
    const hasOwnRate = field.name === "fps" && state.project?.clip.is_video;
    label.hidden = field.disabled = !taken.includes(field.name) || Boolean(hasOwnRate);
    if (["grow", "feather"].includes(field.name))
      field.placeholder = format === "blur" ? "auto" : "0";
    if (field.name === "val") field.placeholder = format === "yolo" ? "0.2" : "0";
  }
  if (ending.dataset.format !== format) {
    ending.dataset.format = format;
    ending.replaceChildren(...(ENDINGS[format] ?? []).map((x) => new Option(x)));
  }
  shareEdging();
}

export function showExport() {
  const lanes = state.project?.objects.filter((lane) => lane.marks.length) ?? [];
  const ticks = lanes.map((lane) =>
    choice(
      { type: "checkbox", name: "objects", value: String(lane.id), checked: !lane.hidden },
      titleOf(lane),
    ),
  );
  byId("export-objects").replaceChildren(...ticks);
  if (state.view === "blurred") find("[name=format][value=blur]", HTMLInputElement).checked = true;
  dialog.showModal();
  showOptions();
}

byId("formats").append(
  ...Object.entries(FORMATS).map(([group, formats]) => {
    const choices = Object.entries(formats).map(([value, [title, about]]) =>
      choice({ type: "radio", name: "format", value, checked: value === "prores" }, title, about),
    );
    return make("fieldset", {}, make("legend", {}, group), ...choices);
  }),
);
for (const select of styles) {
  select.append(...Object.entries(STYLES).map(([value, title]) => new Option(title, value)));
  select.onchange = () => {
    for (const other of styles) other.value = select.value;
    if (!dialog.open) select.blur();
    shareEdging();
  };
}
for (const [id, checked] of Object.entries({ "export-all": true, "export-none": false })) {
  byId(id).onclick = () => {
    for (const tick of byId("export-objects").querySelectorAll("input")) tick.checked = checked;
    update();
  };
}
form.onchange = showOptions;

watch(() => {
  if (dialog.open) showNote();
  const [{ project }, ticket] = [state, sessionStorage.getItem("ticket")];
  if (!ticket || !state.studio || state.connection !== "open") return;
  if (project?.exporting.includes(ticket)) return;
  sessionStorage.removeItem("ticket");
  const exported = project?.exported?.ticket === ticket ? project.exported : null;
  const file = project?.exports.find(({ name }) => name === exported?.name);
  if (!exported || !file) {
    const message = "The export was stopped before its download. Finished ones are under Exports";
    if (!project?.failure) notify("warning", message, { stays: true });
    return;
  }
  update({ panel: "exports" });
  notify("info", `Exported ${file.name}`);
  for (const warning of exported.warnings) notify("warning", warning, { stays: true });
  downloadLink(file).click();
});
