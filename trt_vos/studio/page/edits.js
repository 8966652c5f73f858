// Sends edits in the order in which they were made, each until the server has it.

import { Unreachable, address, post } from "./api.js";
import { receive } from "./connection.js";
import { pause } from "./dom.js";
import { complain, notify } from "./notices.js";
import { state, update } from "./store.js";

/** @import { Studio } from "./types.js" */
/** @typedef {{frame: number | null, warnings: string[], state: Studio}} Edited */

const RETRY_MILLISECONDS = 500;
/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * @param {object} change
 * @param {string | undefined} out the folder of the clip that it was made on
 * @returns {Promise<Edited>}
 */
async function deliver(change, out) {
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  while (state.project?.clip.out === out) {
    if (state.connection === "open") {
      try {
        return await (await post(address("edits"), change, headers)).json();
      } catch (error) {
        if (!(error instanceof Unreachable || error instanceof TypeError)) throw error;
      }
    }
    await pause(RETRY_MILLISECONDS);
  }
  throw new Error("another clip was opened before the last edit was saved");
}

/**
 * @param {{kind: string} & Record<string, unknown>} change
 * @returns {Promise<Edited | null>} null if it was refused, which the person is told
 */
export function edit(change) {
  const out = state.project?.clip.out;
  update({ unsaved: state.unsaved + 1, hover: null });
  const sent = queue.then(async () => {
    try {
      const edited = await deliver(change, out);
      receive(edited.state);
      for (const warning of edited.warnings) notify("warning", warning);
      return edited;
    } catch (error) {
      complain(error);
      return null;
    } finally {
      update({ unsaved: state.unsaved - 1 });
    }
  });
  queue = sent;
  return sent;
}

/** Resolves once all edits so far have been answered. */
export const editsDone = () => queue;

addEventListener("beforeunload", (event) => {
  if (state.unsaved) event.preventDefault();
});
