// What the dialogs share. All are closed when another clip is opened.

import { byId, find, make, setText } from "./dom.js";

/**
 * @param {string} id
 * @param {(chosen: FormData) => unknown} onSubmit
 */
export function dialogOf(id, onSubmit) {
  const dialog = find(`#${id}`, HTMLDialogElement);
  const form = find("form", HTMLFormElement, dialog);
  form.onsubmit = () => void onSubmit(new FormData(form));
  find(".cancel", HTMLElement, dialog).onclick = () => dialog.close();
  return { dialog, form };
}

/**
 * A radio button or a tick box, with its label.
 * @param {Partial<HTMLInputElement>} properties
 * @param {string} title
 * @param {string} about
 */
export function choice(properties, title, about = "") {
  const text = make("span", {}, ` ${title}`, about && make("small", {}, about));
  return make("label", { title }, make("input", properties), text);
}

const { dialog: question } = dialogOf("question", () => {});

/**
 * @param {string} text
 * @param {string} yes the label of the button that agrees
 * @returns {Promise<boolean>}
 */
export function ask(text, yes) {
  setText(byId("question-text"), text);
  setText(byId("question-yes"), yes);
  question.returnValue = "";
  question.showModal();
  return new Promise((done) => (question.onclose = () => done(question.returnValue === "yes")));
}
