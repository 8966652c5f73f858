// Opening a video that is dropped on the page, or chosen.

import { address } from "./api.js";
import { receive } from "./connection.js";
import { byId, find, setText } from "./dom.js";
import { editsDone } from "./edits.js";
import { complain } from "./notices.js";
import { state } from "./store.js";

const chooser = find("#file", HTMLInputElement);
const cover = byId("dropping");
let isSending = false;

/** @param {string} text covers the page, unless it is empty */
function say(text) {
  setText(find("p", HTMLElement, cover), text);
  cover.hidden = !text;
}

/**
 * `fetch` cannot tell how much has been sent.
 * @param {File} file
 * @returns {Promise<XMLHttpRequest>}
 */
function send(file) {
  return new Promise((done, fail) => {
    const sending = new XMLHttpRequest();
    sending.open("PUT", address("clip", { name: file.name }));
    sending.responseType = "json";
    sending.upload.onprogress = ({ loaded, total }) =>
      say(`Opening ${file.name}… ${Math.floor((100 * loaded) / total)}%`);
    sending.onload = () => done(sending);
    sending.onerror = () => fail(new Error(`${file.name} could not be sent; is it a folder?`));
    sending.send(file);
  });
}

/** @param {FileList | null | undefined} files */
async function open(files) {
  if (isSending) return;
  say("");
  if (!files?.length) return;
  const [file, most] = [files[0], state.studio?.max_upload_bytes ?? 0];
  isSending = true;
  try {
    if (files.length > 1) throw new Error("drop one video at a time");
    if (file.size > most) {
      throw new Error(
        `${file.name} is over the limit of ${most / 2 ** 20} MB; give it to the command`,
      );
    }
    say(`Opening ${file.name}…`);
    await editsDone();
    const { status, response } = await send(file);
    if (status !== 200) throw new Error(response?.detail ?? `the server failed (${status})`);
    receive(response);
  } catch (error) {
    complain(error);
  }
  isSending = false;
  chooser.value = "";
  say("");
}

export const chooseVideo = () => chooser.click();

chooser.onchange = () => open(chooser.files);
document.ondragover = (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  if (!isSending) say("Drop the video to open it");
};
cover.ondragleave = () => isSending || say("");
document.ondrop = (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  open(event.dataTransfer.files);
};
