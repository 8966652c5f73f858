// Fetches the wanted frame together with its masks, and plays the clip.

import { address, isForOtherClip, request } from "./api.js";
import { messageOf } from "./notices.js";
import { outlineOf } from "./outlines.js";
import { isOnline, state, update, watch } from "./store.js";

/** @import { FrameMasks, Project } from "./types.js" */

const KEPT = 12;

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

/** The blurred view is drawn by the server, just as it would be exported. */
export const wantedLook = () => (state.view === "blurred" ? JSON.stringify(state.edging) : "");

/**
 * @param {Project} project
 * @param {number} index
 */
async function load({ masks_revision: revision }, index) {
  const [look, query] = [wantedLook(), { revision: String(revision) }];
  const concealed = address(`frames/${index}/concealed`, { ...query, ...state.edging });
  const [picture, masks] = await Promise.all([
    pictureAt(look ? concealed : address(`frames/${index}`)),
    masksAt(address(`frames/${index}/masks`, query)),
  ]);
  return { index, revision, look, ...picture, ...masks };
}

let isLoading = false;
let failed = ""; // what could not be loaded; it is not tried again until something changes

/** Frames that were passed while one was loading are skipped. */
async function catchUp() {
  const { project, frame, shown } = state;
  if (!isOnline()) failed = "";
  if (!project || !isOnline() || isLoading) return;
  const wanted = [project.clip.key, frame, project.masks_revision, wantedLook()].join();
  const isShown =
    shown?.index === frame &&
    shown.revision === project.masks_revision &&
    shown.look === wantedLook();
  if (isShown && state.frameFailure) update({ frameFailure: null });
  if (isShown || wanted === failed) return;
  isLoading = true;
  try {
    const loaded = await load(project, frame);
    failed = "";
    if (state.project?.clip.key === project.clip.key) update({ shown: loaded, frameFailure: null });
  } catch (error) {
    failed = wanted;
    if (!isForOtherClip(error)) update({ frameFailure: messageOf(error), isPlaying: false });
  }
  isLoading = false;
  update();
}

let timer = 0;

/** The wanted frame follows the clock, so `catchUp` drops those that it has no time for. */
function play() {
  const { project, frame, isPlaying } = state;
  if (!isPlaying) {
    clearInterval(timer);
    timer = 0;
  }
  if (!isPlaying || timer || !project) return;
  const last = frame <= (project.end ?? -1) ? (project.end ?? 0) : project.clip.frames - 1;
  const [began, each] = [performance.now(), 1000 / project.clip.rate];
  timer = setInterval(() => {
    const due = Math.min(last, frame + Math.floor((performance.now() - began) / each));
    if (due !== state.frame || due === last) update({ frame: due, isPlaying: due < last });
  }, each / 4);
}

watch(catchUp);
watch(play);
