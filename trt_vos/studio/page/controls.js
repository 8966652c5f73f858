// Ties the commands to the keyboard and the buttons, and lists them.

import { COMMANDS, GROUPS, isEnabled } from "./commands.js";
import { byId, find, make, once, setIcon } from "./dom.js";
import { seek, state, update, watch } from "./store.js";

/** @type {Record<string, string>} */
const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };
const MOUSE = [
  ["The tool's opposite", "Right button"],
  ["A box, while clicking to add", "Drag"],
  ["Zoom the picture or the timeline", "Wheel"],
  ["Pan the picture", "Space+drag"],
  ["Select the object under the pointer", "Ctrl+click"],
];

/** @type {Record<string, RegExp>} the keys that each kind of field needs; any other needs all */
const OWN_KEYS = {
  range: /^(Arrow|Page|Home|End)/,
  checkbox: /^ $/,
  color: /^( |Enter)$/,
};

/** @param {KeyboardEvent} event on a layout with other letters, a key counts by its place */
function latinKey({ key, code }) {
  const letter = /^Key(.)$/.exec(code)?.[1] ?? { BracketLeft: "[", BracketRight: "]" }[code];
  return /^[^ -~]$/.test(key) && letter ? letter : key;
}

/** @param {KeyboardEvent} event */
function keyOf(event) {
  const [key, { altKey, ctrlKey, metaKey, shiftKey }] = [latinKey(event), event];
  const name = KEY_NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key);
  const isSymbol = /^[^a-z ]$/i.test(key); // some keyboards need Shift or Alt to type it at all
  if (altKey) return isSymbol && !/\d/.test(key) ? name : "";
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${shiftKey && !isSymbol ? "Shift+" : ""}${name}`;
}

/** @param {KeyboardEvent} event */
function isForControl({ target, key }) {
  if (target instanceof HTMLInputElement) return OWN_KEYS[target.type]?.test(key) ?? true;
  return (
    target instanceof HTMLSelectElement || (target instanceof HTMLButtonElement && key === " ")
  );
}

document.onkeydown = (event) => {
  if (isForControl(event) || document.querySelector("dialog[open]")) return;
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(keyOf(event)));
  if (!command) return;
  event.preventDefault();
  if (command === COMMANDS.play) update({ space: event.repeat ? state.space : "held" });
  else if (isEnabled(command)) command.run();
};

// Space plays when it is let go, unless it was held to pan.
document.onkeyup = ({ key }) => {
  if (key !== " ") return;
  if (state.space === "held" && isEnabled(COMMANDS.play)) COMMANDS.play.run();
  update({ space: "up" });
};
addEventListener("blur", () => update({ space: "up" }));

// After a click, Space should play the clip, and not press that button again.
document.addEventListener("click", ({ detail, target }) => {
  if (detail && target instanceof Element)
    /** @type {HTMLElement | null} */ (target.closest("button, [type=checkbox]"))?.blur();
});

for (const button of document.querySelectorAll("button")) {
  if (button.dataset.icon) setIcon(button, button.dataset.icon);
  const command = COMMANDS[button.dataset.command ?? ""];
  if (!command) continue;
  button.title = `${command.label} (${command.keys[0]})`;
  if (!button.textContent) button.ariaLabel = command.label;
  const isRepeatable = button.dataset.icon && command !== COMMANDS.newObject;
  button.onclick = isRepeatable ? command.run : once(command.run);
  watch(() => {
    button.disabled = !isEnabled(command);
    if (command.isChosen) button.ariaPressed = String(command.isChosen());
  });
}

const frameField = find("#frame", HTMLInputElement);
frameField.onchange = () => {
  seek(Math.round(Number(frameField.value)));
  frameField.blur();
};
// With its number unchanged, it would keep the keyboard.
frameField.onkeydown = ({ key }) => {
  if (key === "Enter" || key === "Escape") frameField.blur();
};
frameField.onfocus = () => update({ isPlaying: false, followsTracking: false });
const brushSize = find("#brush-size", HTMLInputElement);
brushSize.oninput = () => update({ brushSize: Number(brushSize.value) });

const hasBackdrop = find("#has-backdrop", HTMLInputElement);
const backdrop = find("#backdrop-colour", HTMLInputElement);
hasBackdrop.onchange = () => update({ backdrop: hasBackdrop.checked ? backdrop.value : null });
backdrop.oninput = () => update({ backdrop: backdrop.value });

watch(() => {
  hasBackdrop.checked = state.backdrop !== null;
  byId("backdrop").hidden = state.view !== "cutout";
  byId("concealing").hidden = state.view !== "blurred";
  if (document.activeElement !== frameField) frameField.value = String(state.frame);
  brushSize.value = String(state.brushSize);
  byId("brush").hidden = state.tool !== "brush" && state.tool !== "eraser";
  setIcon(byId("play"), state.isPlaying ? "pause" : "play");
});

/**
 * @param {string} title
 * @param {string[][]} rows what is done, and how
 */
function section(title, rows) {
  const terms = rows.flatMap(([label, key]) => [
    make("dt", {}, label),
    make("dd", {}, make("kbd", {}, key)),
  ]);
  return make("section", {}, make("h3", {}, title), make("dl", {}, ...terms));
}

byId("shortcuts").append(
  ...Object.entries(GROUPS).map(([title, commands]) =>
    section(
      title,
      Object.values(commands).map(({ label, keys }) => [label, keys[0]]),
    ),
  ),
  section("Mouse", MOUSE),
);
