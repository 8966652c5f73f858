// Opening a video that is dropped on the page, or chosen.

import { address } from "./api.js";
import { receive } from "./connection.js";
import { ask } from "./dialogs.js";
import { byId, find, setText } from "./dom.js";
import { editsDone, order } from "./edits.js";
import { complain } from "./notices.js";
import { isBusy, state } from "./store.js";

const DAMAGED = 412;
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
 * @param {boolean} acceptsDamage
 * @returns {Promise<XMLHttpRequest>}
 */
function send(file, acceptsDamage) {
  return new Promise((done, fail) => {
    const sending = new XMLHttpRequest();
    sending.open("PUT", address("clip", { name: file.name, accept_damage: String(acceptsDamage) }));
    sending.responseType = "json";
    sending.upload.onprogress = ({ loaded, total }) =>
      say(`Opening ${file.name}… ${Math.floor((100 * loaded) / total)}%`);
    sending.onload = () => done(sending);
    sending.onerror = () => fail(new Error(`${file.name} could not be sent; is it a folder?`));
    say(`Opening ${file.name}…`);
    sending.send(file);
  });
}

const mayLeave = async () =>
  !isBusy() ||
  ask("The studio is at work on this clip. What is done so far stays.", "Stop and leave");

export const goHome = async () => (await mayLeave()) && order(address("close"));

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
      const limit = `${most / 2 ** 20} MB`;
      throw new Error(`${file.name} is over ${limit}, so name it when you start the studio`);
    }
    const isWanted = await mayLeave();
    await editsDone();
    let sent = isWanted ? await send(file, false) : null;
    if (sent?.status === DAMAGED) {
      say("");
      const text = `${sent.response.detail}. Do you want to work on the frames that are left?`;
      sent = (await ask(text, "Open it")) ? await send(file, true) : null;
    }
    if (!sent) return;
    const { status, response } = sent;
    if (status !== 200) throw new Error(response?.detail ?? `the server failed (${status})`);
    receive(response);
  } catch (error) {
    complain(error);
  } finally {
    isSending = false;
    chooser.value = "";
    say("");
  }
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
