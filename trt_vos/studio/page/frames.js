// Fetches the wanted frame together with its masks, and plays the clip.

import { address, request } from "./api.js";
import { messageOf } from "./notices.js";
import { outlineOf } from "./outlines.js";
import { isOnline, state, update, watch } from "./store.js";

/** @import { FrameMasks, Project } from "./types.js" */

const KEPT = 12;
const AHEAD = 2; // frames that are fetched early while playing

/**
 * Remembers the latest few results of `load`, by address.
 * @template Value
 * @param {(response: Response) => Promise<Value>} load
 */
function remembering(load) {
  /** @type {Map<string, Promise<Value>>} */
  const kept = new Map();
  return (/** @type {URL} */ url) => {
    const found = kept.get(url.href) ?? request(url).then(load);
    found.catch(() => kept.delete(url.href));
    kept.delete(url.href);
    kept.set(url.href, found);
    if (kept.size > KEPT) kept.delete([...kept.keys()][0]);
    return found;
  };
}

const pictureAt = remembering(async (response) => ({
  time: Number(response.headers.get("X-Frame-Time")),
  picture: await createImageBitmap(await response.blob()),
}));

const masksAt = remembering(async (response) => {
  const { name, status, shapes } = /** @type {FrameMasks} */ (await response.json());
  return { name, status, outlines: shapes.map(outlineOf) };
});

/**
 * @param {Project} project
 * @param {number} index
 */
async function load({ masks_revision: revision }, index) {
  const [picture, masks] = await Promise.all([
    pictureAt(address(`frames/${index}`)),
    masksAt(address(`frames/${index}/masks`, { revision: String(revision) })),
  ]);
  return { index, revision, ...picture, ...masks };
}

let isLoading = false;
let failed = ""; // what could not be loaded; it is not tried again until something changes

/** Frames that were passed while one was loading are skipped. */
async function catchUp() {
  const { project, frame, shown } = state;
  if (!isOnline()) failed = "";
  if (!project || !isOnline() || isLoading) return;
  const wanted = [project.clip.key, frame, project.masks_revision].join();
  const isShown = shown?.index === frame && shown.revision === project.masks_revision;
  if (isShown && state.frameFailure) update({ frameFailure: null });
  if (isShown || wanted === failed) return;
  isLoading = true;
  try {
    const loaded = await load(project, frame);
    failed = "";
    if (state.project?.clip.key === project.clip.key) update({ shown: loaded, frameFailure: null });
  } catch (error) {
    failed = wanted;
    update({ frameFailure: messageOf(error), isPlaying: false });
  }
  isLoading = false;
  update();
}

let timer = 0;
let due = 0;

/** Every frame is shown, so on a slow machine it plays slowly. */
function play() {
  const { project, frame, shown, isPlaying } = state;
  if (!project || !isPlaying || timer || shown?.index !== frame) return;
  const last = frame <= (project.end ?? -1) ? (project.end ?? 0) : project.clip.frames - 1;
  if (frame >= last) return update({ isPlaying: false });
  due = Math.max(due + 1000 / project.clip.rate, performance.now());
  timer = setTimeout(() => {
    timer = 0;
    update(state.isPlaying ? { frame: frame + 1 } : {});
  }, due - performance.now());
  // One after the other, since the server decodes in order.
  (async () => {
    for (let next = frame + 1; next <= Math.min(last, frame + AHEAD); next++)
      await load(project, next);
  })().catch(() => "the frame's own turn will tell");
}

watch(catchUp);
watch(play);
