// All that a key or a button can do. The list of shortcuts is made from this table.

import { address, post } from "./api.js";
import { zoomBy } from "./camera.js";
import { find } from "./dom.js";
import { doubtStarts } from "./doubts.js";
import { edit, editsDone } from "./edits.js";
import { showExport } from "./exporting.js";
import { complain } from "./notices.js";
import { chooseVideo } from "./opening.js";
import { isBusy, isOnline, laneOf, seek, state, update } from "./store.js";
import { cancelGesture } from "./tools.js";

/**
 * @typedef {object} Command
 * @property {string} label
 * @property {string[]} keys the first is the one that is shown
 * @property {() => unknown} run
 * @property {() => unknown} [isEnabled] by default, while a clip is open
 * @property {() => boolean} [isChosen]
 */

const isMarked = () => isOnline() && state.project?.objects.some((lane) => lane.marks.length);
const canTrack = () => isMarked() && !isBusy();
const selected = () => (isOnline() ? laneOf(state.selected) : undefined);

/**
 * @param {typeof state.tool} name
 * @param {string} label
 * @param {string} key
 * @returns {Command}
 */
const tool = (name, label, key) => ({
  label,
  keys: [key],
  run: () => update({ tool: name }),
  isEnabled: () => state.studio?.takes_clicks || ["brush", "eraser", "pan"].includes(name),
  isChosen: () => state.tool === name,
});

/**
 * @param {typeof state.view} name
 * @param {string} label
 * @param {string} key
 * @returns {Command}
 */
const view = (name, label, key) => ({
  label,
  keys: [key],
  run: () => update({ view: name }),
  isChosen: () => state.view === name,
});

/** @param {string} kind */
const onFrame = (kind) => () => edit({ kind, frame: state.frame, id: state.selected });

/** @param {"undo" | "redo"} kind */
async function travel(kind) {
  const frame = (await edit({ kind }))?.frame;
  if (typeof frame === "number") seek(frame);
}

/** @param {"both" | "forward" | "backward"} direction */
async function track(direction) {
  await editsDone();
  update({ followsTracking: true, isPlaying: false });
  await post(address("track", { direction })).catch(complain);
}

function newObject() {
  const id = Math.max(state.project?.next_id ?? 1, (state.selected ?? 0) + 1);
  edit({ kind: "describe", id });
  const marksAnew = state.tool !== "subtract" && state.tool !== "eraser" && state.tool !== "pan";
  update({
    selected: id,
    tool: marksAnew ? state.tool : state.studio?.takes_clicks ? "add" : "brush",
  });
}

/** @param {number} step */
function selectNext(step) {
  const ids = state.project?.objects.map((lane) => lane.id) ?? [];
  update({ selected: ids.at((ids.indexOf(state.selected ?? 0) + step) % ids.length) ?? null });
}

/**
 * After the last place comes the first.
 * @param {{frame: number, id: number}[]} places
 * @param {number} step 1 or -1
 */
function goToNext(places, step) {
  places.sort((a, b) => (a.frame - b.frame) * step);
  const place = places.find(({ frame }) => (frame - state.frame) * step > 0) ?? places.at(0);
  if (!place) return;
  seek(place.frame);
  update({ selected: place.id });
}

/** @param {number} step */
const goToDoubt = (step) => goToNext(state.project ? doubtStarts(state.project) : [], step);

/** @param {number} step */
function goToMark(step) {
  const lanes = state.project?.objects ?? [];
  goToNext(
    lanes.flatMap(({ id, marks }) => marks.map(({ frame }) => ({ frame, id }))),
    step,
  );
}

function play() {
  const { project, frame, isPlaying } = state;
  const isAtEnd = project && (frame === project.end || frame === project.clip.frames - 1);
  seek(isAtEnd && !isPlaying ? project.start : frame);
  update({ isPlaying: !isPlaying });
}

/** @param {number} factor */
function resizeBrush(factor) {
  const size =
    factor > 1 ? Math.ceil(state.brushSize * factor) : Math.floor(state.brushSize * factor);
  update({ brushSize: Math.max(1, Math.min(200, size)) });
}

/** On the frame where it is already, a bound is lifted. @param {"start" | "end"} bound */
function setBound(bound) {
  const { project, frame } = state;
  const value = project?.[bound] !== frame ? frame : bound === "start" ? 0 : null;
  edit({ kind: "span", start: project?.start, end: project?.end, [bound]: value });
}

/** @type {Record<string, Record<string, Command>>} */
export const GROUPS = {
  Marking: {
    add: tool("add", "Click to add", "A"),
    subtract: tool("subtract", "Click to take away", "S"),
    box: tool("box", "Box", "B"),
    brush: tool("brush", "Brush", "P"),
    eraser: tool("eraser", "Eraser", "E"),
    smaller: { label: "Smaller brush", keys: ["["], run: () => resizeBrush(0.8) },
    larger: { label: "Larger brush", keys: ["]"], run: () => resizeBrush(1.25) },
    absent: {
      label: "The object is absent on this frame",
      keys: ["X"],
      run: onFrame("absent"),
      isEnabled: () => selected()?.marks.length,
    },
    end: {
      label: "Track the object no further",
      keys: ["Shift+X"],
      run: onFrame("end"),
      isEnabled: () => selected()?.marks.length,
    },
    clear: {
      label: "Clear the object's marks on this frame",
      keys: ["Backspace", "Delete"],
      run: onFrame("clear"),
      isEnabled: () => selected()?.marks.some(({ frame }) => frame === state.frame),
    },
    undo: {
      label: "Undo",
      keys: ["Ctrl+Z"],
      run: () => travel("undo"),
      isEnabled: () => isOnline() && (state.project?.can_undo || state.unsaved),
    },
    redo: {
      label: "Redo",
      keys: ["Ctrl+Shift+Z", "Ctrl+Y"],
      run: () => travel("redo"),
      isEnabled: () => isOnline() && (state.project?.can_redo || state.unsaved),
    },
  },
  Objects: {
    newObject: { label: "New object", keys: ["N"], run: newObject, isEnabled: isOnline },
    above: { label: "Select the one above", keys: ["↑"], run: () => selectNext(-1) },
    below: { label: "Select the one below", keys: ["↓"], run: () => selectNext(1) },
    hide: {
      label: "Hide or show it",
      keys: ["V"],
      run: () => edit({ kind: "describe", id: state.selected, hidden: !selected()?.hidden }),
      isEnabled: selected,
    },
  },
  Viewing: {
    overlay: view("overlay", "Overlay", "1"),
    matte: view("matte", "Matte", "2"),
    cutout: view("cutout", "Cut-out", "3"),
    pan: tool("pan", "Pan", "H"),
    zoomIn: { label: "Zoom in", keys: ["+", "="], run: () => zoomBy(1.5, state.pointer) },
    zoomOut: { label: "Zoom out", keys: ["-"], run: () => zoomBy(1 / 1.5, state.pointer) },
    fit: { label: "Fit the frame", keys: ["F"], run: () => update({ camera: null }) },
  },
  Tracking: {
    track: {
      label: "Track both ways",
      keys: ["T"],
      run: () => track("both"),
      isEnabled: () => canTrack() && (!state.project?.is_complete || state.unsaved),
    },
    trackBackward: {
      label: "Track backward",
      keys: ["J"],
      run: () => track("backward"),
      isEnabled: () => canTrack() && state.project?.left_backward,
    },
    trackForward: {
      label: "Track forward",
      keys: ["L"],
      run: () => track("forward"),
      isEnabled: () => canTrack() && state.project?.left_forward,
    },
    stop: {
      label: "Stop",
      keys: ["Escape", "K"],
      run: () => cancelGesture() || (isBusy() && post(address("stop")).catch(complain)),
      isEnabled: isOnline,
    },
    rangeIn: {
      label: "Start the range here, or lift that",
      keys: ["I"],
      run: () => setBound("start"),
      isEnabled: isOnline,
    },
    rangeOut: {
      label: "End the range here, or lift that",
      keys: ["O"],
      run: () => setBound("end"),
      isEnabled: isOnline,
    },
  },
  "Moving in time": {
    nextDoubt: { label: "Next doubtful frame", keys: ["D"], run: () => goToDoubt(1) },
    previousDoubt: {
      label: "Previous doubtful frame",
      keys: ["Shift+D"],
      run: () => goToDoubt(-1),
    },
    nextMark: { label: "Next marked frame", keys: ["M"], run: () => goToMark(1) },
    previousMark: { label: "Previous marked frame", keys: ["Shift+M"], run: () => goToMark(-1) },
    play: { label: "Play or pause", keys: ["Space"], run: play },
    previous: { label: "Previous frame", keys: ["←"], run: () => seek(state.frame - 1) },
    next: { label: "Next frame", keys: ["→"], run: () => seek(state.frame + 1) },
    tenBack: { label: "Ten frames back", keys: ["Shift+←"], run: () => seek(state.frame - 10) },
    tenOn: { label: "Ten frames on", keys: ["Shift+→"], run: () => seek(state.frame + 10) },
    first: { label: "First frame", keys: ["Home"], run: () => seek(0) },
    last: { label: "Last frame", keys: ["End"], run: () => seek(Infinity) },
  },
  Files: {
    open: {
      label: "Open a video",
      keys: ["Ctrl+O"],
      run: chooseVideo,
      isEnabled: () => state.connection === "open",
    },
    export: { label: "Export", keys: ["Ctrl+E"], run: showExport, isEnabled: canTrack },
    help: {
      label: "Keyboard shortcuts",
      keys: ["?"],
      run: () => find("#help", HTMLDialogElement).showModal(),
      isEnabled: () => true,
    },
  },
};

/** @type {Record<string, Command>} */
export const COMMANDS = Object.assign({}, ...Object.values(GROUPS));

/** @param {Command} command */
export const isEnabled = (command) =>
  Boolean(command.isEnabled ? command.isEnabled() : state.project);
