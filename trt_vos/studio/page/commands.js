// All that a key or a button can do. The list of shortcuts is made from this table.

import { zoomBy, zoomToActualSize } from "./camera.js";
import { find } from "./dom.js";
import { doubtAtHand } from "./doubts.js";
import { edit } from "./edits.js";
import { showExport } from "./exporting.js";
import { showFind } from "./finding.js";
import { showJoin, showLeaveOut, split } from "./identities.js";
import { chooseVideo, goHome } from "./opening.js";
import {
  dismissAndGoOn,
  goToDoubt,
  goToMark,
  goToObject,
  newObject,
  play,
  resizeBrush,
  selectNext,
  setBound,
  stop,
  track,
  travel,
} from "./actions.js";
import { holds, isFree, isOnline, laneOf, seek, state, titleOf, update } from "./store.js";

/** @import { Lane } from "./types.js" */

/**
 * @typedef {object} Command
 * @property {string} label
 * @property {string[]} keys the first is the one that is shown
 * @property {() => unknown} run
 * @property {() => unknown} [isEnabled] by default, while a clip is open
 * @property {() => boolean} [isChosen]
 */

const markedLanes = () => state.project?.objects.filter((lane) => lane.marks.length) ?? [];
const hasWork = () => markedLanes().length || state.unsaved || state.project?.searching.length;
const canTrack = () => isOnline() && isFree() && hasWork();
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

/**
 * A command for the selected object, once that has marks.
 * @param {string} label
 * @param {string} key
 * @param {(lane: Lane) => unknown} run
 * @returns {Command}
 */
const onObject = (label, key, run) => ({
  label,
  keys: [key],
  run: () => run(/** @type {Lane} */ (selected())),
  isEnabled: () => selected()?.marks.length,
});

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
    absent: onObject("The object is absent on this frame", "X", ({ id }) =>
      edit({ kind: "absent", frame: state.frame, id }),
    ),
    leaveOut: onObject("The object is absent for a shot or a range", "R", showLeaveOut),
    end: onObject("Track the object no further", "Shift+X", (lane) =>
      edit({ kind: "end", frame: state.frame, id: lane.id }, () => `Ended ${titleOf(lane)} here`),
    ),
    clear: {
      label: "Clear the object's marks on this frame",
      keys: ["Backspace", "Delete"],
      run: () =>
        edit({ kind: "clear", frame: state.frame, id: state.selected }, () => "Cleared the marks"),
      isEnabled: () =>
        selected()?.marks.some(({ frame }) => frame === state.frame) ||
        holds(selected()?.absent_frames ?? [], state.frame),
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
    find: {
      label: "Find objects",
      keys: ["Shift+N"],
      run: showFind,
      isEnabled: () => isOnline() && isFree() && state.studio?.takes_clicks,
    },
    split: onObject("It is another object from this frame on", "Shift+S", split),
    join: {
      ...onObject("Join it with another", "Shift+J", showJoin),
      isEnabled: () => selected()?.marks.length && markedLanes().length > 1,
    },
    goToObject: onObject("Go to where it shows next", "G", goToObject),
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
    blurred: view("blurred", "Blur", "4"),
    pan: tool("pan", "Pan", "H"),
    zoomIn: { label: "Zoom in", keys: ["+", "="], run: () => zoomBy(1.5, state.pointer) },
    zoomOut: { label: "Zoom out", keys: ["-"], run: () => zoomBy(1 / 1.5, state.pointer) },
    fit: { label: "Fit the frame", keys: ["F"], run: () => update({ camera: null }) },
    actualSize: { label: "Actual size", keys: ["0"], run: zoomToActualSize },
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
      isEnabled: () => canTrack() && (state.project?.left_backward || state.unsaved),
    },
    trackForward: {
      label: "Track forward",
      keys: ["L"],
      run: () => track("forward"),
      isEnabled: () => canTrack() && (state.project?.left_forward || state.unsaved),
    },
    stop: {
      label: "Stop",
      keys: ["Escape", "K"],
      run: stop,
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
    dismiss: {
      label: "Dismiss this doubt, and go on",
      keys: ["C"],
      run: dismissAndGoOn,
      isEnabled: doubtAtHand,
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
    home: { label: "Recent projects", keys: ["Shift+H"], run: goHome, isEnabled: isOnline },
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
