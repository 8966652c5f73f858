// The timeline's thumbnails. They are fetched one at a time, so that they never crowd out a frame.

import { address, request } from "./api.js";
import { isOnline, state, update } from "./store.js";

const KEPT = 400;
/** @type {Map<string, ImageBitmap | null>} null for one that failed */
const kept = new Map();
let isFetching = false;

/**
 * @param {string} key
 * @param {URL} url
 */
async function load(key, url) {
  isFetching = true;
  const picture = request(url).then(async (response) => createImageBitmap(await response.blob()));
  kept.set(key, await picture.catch(() => null));
  if (kept.size > KEPT) kept.delete([...kept.keys()][0]);
  isFetching = false;
  update();
}

/**
 * One that is missing is fetched when its turn comes, and the page is then drawn again.
 * @param {number} index
 * @param {number} slack how much earlier its frame may be
 */
export function thumbnail(index, slack) {
  const key = [state.project?.clip.key, index].join();
  const isQuiet = isOnline() && state.shown?.index === state.frame && !state.isScrubbing;
  if (!kept.has(key) && !isFetching && isQuiet) {
    load(key, address(`frames/${index}/thumbnail`, { slack: String(slack) }));
  }
  return kept.get(key);
}
