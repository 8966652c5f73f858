// Ties the commands to the keyboard and the buttons, and lists them.

import { COMMANDS, GROUPS, isEnabled } from "./commands.js";
import { byId, find, make, setIcon } from "./dom.js";
import { seek, state, update, watch } from "./store.js";

/** @type {Record<string, string>} */
const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };
const MOUSE = [
  ["The tool's opposite", "Right button"],
  ["A box, while clicking to add", "Drag"],
  ["Zoom the picture or the timeline", "Wheel"],
  ["Pan the picture", "Shift+drag"],
];

/** @param {KeyboardEvent} event */
function keyOf({ key, altKey, ctrlKey, metaKey, shiftKey }) {
  const name = KEY_NAMES[key] ?? (key.length === 1 ? key.toUpperCase() : key);
  const isSymbol = /^[^a-z ]$/i.test(key); // some keyboards need Shift or Alt to type it at all
  if (altKey) return isSymbol && !/\d/.test(key) ? name : "";
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${shiftKey && !isSymbol ? "Shift+" : ""}${name}`;
}

document.onkeydown = (event) => {
  const { target } = event;
  const isTyping = target instanceof HTMLInputElement && ["text", "number"].includes(target.type);
  const pressesButton = target instanceof HTMLButtonElement && event.key === " ";
  if (isTyping || pressesButton || document.querySelector("dialog[open]")) return;
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(keyOf(event)));
  if (!command) return;
  event.preventDefault();
  if (isEnabled(command)) command.run();
};

// After a click, Space should play the clip, and not press that button again.
document.addEventListener("click", ({ detail, target }) => {
  if (detail && target instanceof Element) target.closest("button")?.blur();
});

for (const button of document.querySelectorAll("button")) {
  if (button.dataset.icon) setIcon(button, button.dataset.icon);
  const command = COMMANDS[button.dataset.command ?? ""];
  if (!command) continue;
  button.title = `${command.label} (${command.keys[0]})`;
  if (!button.textContent) button.ariaLabel = command.label;
  button.onclick = command.run;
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
const brushSize = find("#brush-size", HTMLInputElement);
brushSize.oninput = () => update({ brushSize: Number(brushSize.value) });

watch(() => {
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
