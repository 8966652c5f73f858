// Sends edits in the order in which they were made, each until the server has it.

import { Unreachable, address, isForOtherClip, newKey, post } from "./api.js";
import { receive } from "./connection.js";
import { pause } from "./dom.js";
import { complain, notify, offerUndo } from "./notices.js";
import { state, update } from "./store.js";

/** @import { Studio } from "./types.js" */
/**
 * @typedef {{frame: number | null, id: number | null, warnings: string[], state: Studio}} Edited
 * @typedef {{kind: string} & Record<string, unknown>} Change
 * @typedef {{change: Change, key: string, out: string | undefined}} Unsaved with its clip's folder
 */

const RETRY_MILLISECONDS = 500;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();
/** @type {Set<Unsaved>} */
const unsaved = new Set();

/**
 * @template Result
 * @param {() => Promise<Result>} task runs once all that came before it has been answered
 * @returns {Promise<Result | null>} null if it failed, which the person is told
 */
function inTurn(task) {
  return (queue = queue.then(task).catch((error) => (complain(error), null)));
}

/**
 * @param {Unsaved} own
 * @returns {Promise<Edited>}
 */
async function deliver({ change, key, out }) {
  while (!state.studio || state.project?.clip.out === out) {
    if (state.connection === "open") {
      try {
        return await (await post(address("edits"), change, { "Idempotency-Key": key })).json();
      } catch (error) {
        const isCutOff = error instanceof Unreachable || error instanceof TypeError;
        if (!isCutOff && !isForOtherClip(error)) throw error;
      }
    }
    await pause(RETRY_MILLISECONDS);
  }
  throw new Error("the clip was closed before the last edit was saved");
}

/** @param {Unsaved} own */
function send(own) {
  update({ unsaved: unsaved.add(own).size, hover: null });
  return inTurn(async () => {
    try {
      const edited = await deliver(own);
      receive(edited.state);
      for (const warning of edited.warnings) notify("warning", warning);
      return edited;
    } finally {
      unsaved.delete(own);
      update({ unsaved: unsaved.size });
    }
  });
}

/**
 * @param {Change} change
 * @param {(edited: Edited) => string} [describe] what it did, for a notice that offers to undo it
 */
export async function edit(change, describe) {
  const edited = await send({ change, key: newKey(), out: state.project?.clip.out });
  const project = edited?.state.project;
  if (project && describe) offerUndo(describe(edited), project.edit_number);
  return edited;
}

/**
 * Starts or stops work on the open clip, after the edits so far.
 * @param {URL} url
 * @param {object} [body]
 */
export const order = (url, body) =>
  inTurn(async () => {
    receive(await (await post(url, body)).json());
    return true;
  });

/** Resolves once all edits so far have been answered. */
export const editsDone = () => queue;

/** Sends what a reload has cut off. The server knows by its key any edit that it has already. */
export function resendUnsaved() {
  JSON.parse(sessionStorage.getItem("unsaved") ?? "[]").forEach(send);
  sessionStorage.removeItem("unsaved");
}

addEventListener("pagehide", () => sessionStorage.setItem("unsaved", JSON.stringify([...unsaved])));
addEventListener("beforeunload", (event) => {
  if (state.unsaved) event.preventDefault();
});
