// Prepares the frame on which the person rests, and shows what a click there would select.

import { Unreachable, address, post } from "./api.js";
import { complain } from "./notices.js";
import { outlineOf } from "./outlines.js";
import { isBusy, isOnline, state, update, watch } from "./store.js";

const REST_ON_FRAME = 250; // milliseconds
const REST_ON_PIXEL = 50;

/**
 * Asks `question` on each change, and calls `answer` once that has stayed the same for a while.
 * One answer is under way at a time, since each keeps the engine busy.
 * @param {number} milliseconds
 * @param {() => string | null} question
 * @param {(asked: string) => Promise<void>} answer
 */
function whenSteady(milliseconds, question, answer) {
  /** @type {string | null} */
  let latest = null;
  let timer = 0;
  let isAnswering = false;
  watch(() => {
    const asked = question();
    if (isAnswering || asked === latest) return;
    latest = asked;
    clearTimeout(timer);
    if (asked === null) return;
    timer = setTimeout(async () => {
      isAnswering = true;
      await answer(asked).catch((error) => error instanceof Unreachable || complain(error));
      isAnswering = false;
      update();
    }, milliseconds);
  });
}

function restingFrame() {
  const { shown, frame, isPlaying, isScrubbing } = state;
  return isOnline() && !isBusy() && !isPlaying && !isScrubbing && shown?.index === frame
    ? shown
    : null;
}

// An undo can change the status, and the frame's masks must then be worked out again.
function preparation() {
  const shown = restingFrame();
  return shown && [state.project?.clip.key, shown.index, shown.status].join();
}

whenSteady(REST_ON_FRAME, preparation, async () => {
  const index = state.frame;
  update({ isPreparing: state.prepared !== index });
  try {
    await post(address(`frames/${index}/prepare`));
    update({ prepared: index });
  } finally {
    update({ isPreparing: false });
  }
});

/** The click that the pointer would make, as JSON. */
function click() {
  const { project, pointer, tool, prepared, unsaved, gestures } = state;
  const isClicking =
    (tool === "add" || tool === "subtract") && !unsaved && !gestures.length && state.space === "up";
  if (!project || !pointer || !isClicking || restingFrame()?.index !== prepared) return null;
  const [x, y] = pointer;
  const id = state.selected ?? project.next_id;
  return JSON.stringify({
    kind: "click",
    frame: prepared,
    id,
    x,
    y,
    negative: tool === "subtract",
  });
}

whenSteady(REST_ON_PIXEL, click, async (asked) => {
  const shape = await (await post(address("hover"), JSON.parse(asked))).json();
  if (click() !== null) update({ hover: shape && outlineOf(shape) });
});

watch(() => {
  if (state.hover && click() === null) update({ hover: null });
});
