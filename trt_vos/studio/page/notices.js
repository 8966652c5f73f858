// Messages above the picture.

import { byId, make, setIcon } from "./dom.js";
import { sentence } from "./words.js";

const SECONDS = { info: 6, warning: 12, error: 12 };
const MOST = 3;

/**
 * @param {"info" | "warning" | "error"} level
 * @param {string} message
 * @param {{stays?: boolean, link?: HTMLAnchorElement}} options
 */
export function notify(level, message, { stays = false, link } = {}) {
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
  if (!stays) setTimeout(() => notice.remove(), SECONDS[level] * 1000);
  return notice;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const complain = (error) => notify("error", messageOf(error));

export const clearNotices = () => byId("notices").replaceChildren();
