// Messages above the picture.

import { isForOtherClip } from "./api.js";
import { byId, find, make, setIcon } from "./dom.js";
import { state, watch } from "./store.js";
import { sentence } from "./words.js";

const SECONDS = { info: 6, warning: 12, error: 12 };
const MOST = 3;

/**
 * @param {"info" | "warning" | "error"} level
 * @param {string} message
 * @param {{stays?: boolean, seconds?: number, link?: HTMLElement}} options
 */
export function notify(level, message, { stays = false, seconds = SECONDS[level], link } = {}) {
  const list = byId("notices");
  const text = make("p", {}, sentence(message), ...(link ? [" ", link] : []));
  const close = make("button", { ariaLabel: "Dismiss", onclick: () => notice.remove() });
  const role = level === "error" ? "alert" : "status";
  const notice = make("div", { className: level, role }, text, close);
  setIcon(close, "close");
  for (const other of [...list.children]) {
    if (other.textContent === notice.textContent) other.remove();
  }
  list.append(notice);
  if (list.children.length > MOST) list.children[0].remove();
  if (!stays) setTimeout(() => notice.remove(), seconds * 1000);
  return notice;
}

/** @type {{notice: HTMLElement, editNumber: number} | null} */
let undoable = null;

/**
 * A notice with an Undo button. It goes with the next edit, which the button would undo instead.
 * @param {string} message
 * @param {number} editNumber
 * @param {"info" | "warning"} level
 */
export function offerUndo(message, editNumber, level = "info") {
  const link = make("button", { className: "link" }, "Undo");
  const notice = notify(level, message, { link, seconds: SECONDS.warning });
  link.onclick = () => {
    notice.remove();
    find("[data-command=undo]", HTMLElement).click();
  };
  undoable?.notice.remove();
  undoable = { notice, editNumber };
}

watch(() => {
  if (undoable && undoable.editNumber !== state.project?.edit_number) undoable.notice.remove();
});

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error a request that was for a clip which is no longer open needs no word */
export const complain = (error) => isForOtherClip(error) || notify("error", messageOf(error));

export const clearNotices = () => byId("notices").replaceChildren();
