// Scrubbing and zooming the timeline.

import { address, request } from "./api.js";
import { byId, onNextPaint } from "./dom.js";
import { LANE, drawLanes, laneStatus, lanes } from "./lanes.js";
import { LEFT, bringInSight, inSight, measured, strip, zoomTimeline } from "./scale.js";
import { seek, state, titleOf, update, watch } from "./store.js";
import { drawStrip } from "./strip.js";

const SNAP = 6; // CSS pixels, to a mark or a keyframe
const timeline = byId("timeline");

/** @param {MouseEvent} event */
const xOfEvent = (event) => event.clientX - strip.getBoundingClientRect().left;

/** @param {MouseEvent} event */
function laneUnder({ target, clientY }) {
  const place = Math.floor((clientY - byId("lane-room").getBoundingClientRect().top) / LANE);
  return target === lanes ? state.project?.objects[place] : undefined;
}

let scrubs = 0;

/**
 * In a long clip a pixel stands for many frames, and a keyframe among them is quickest to show.
 * @param {number} x
 */
async function scrubTo(x) {
  const { count, width, frameAt } = measured();
  const last = (state.project?.clip.frames ?? 1) - 1;
  const index = Math.max(0, Math.min(last, Math.floor(frameAt(x))));
  const [slack, own] = [(SNAP * count) / width, ++scrubs];
  if (count < width || index === last) return seek(index);
  const asked = request(address(`frames/${index}/keyframe`)).then((response) => response.json());
  const keyframe = await asked.catch(() => index);
  if (own === scrubs) seek(index - keyframe <= slack ? keyframe : index);
}

/** @param {PointerEvent} event */
function press(event) {
  const [x, { xOf }] = [xOfEvent(event), measured()];
  const lane = laneUnder(event);
  if (lane) update({ selected: lane.id });
  if (x < LEFT - SNAP) return;
  if (event.target instanceof Element) event.target.setPointerCapture(event.pointerId);
  const mark = lane?.marks.find(({ frame }) => Math.abs(xOf(frame + 0.5) - x) <= SNAP);
  if (mark) seek(mark.frame);
  else scrubTo(x);
  update({ isScrubbing: true });
}

strip.onpointerdown = lanes.onpointerdown = press;
timeline.onpointermove = (event) => {
  const [x, lane] = [xOfEvent(event), laneUnder(event)];
  if (state.isScrubbing) scrubTo(x);
  const status =
    lane && x >= LEFT ? `: ${laneStatus(lane, Math.floor(measured().frameAt(x)))}` : "";
  lanes.title = lane ? titleOf(lane) + status : "";
};
timeline.onlostpointercapture = () => update({ isScrubbing: false });

timeline.addEventListener(
  "wheel",
  (event) => {
    const [x, { first, count, width, frameAt }] = [xOfEvent(event), measured()];
    if (x < LEFT) return; // over the names, it scrolls the lanes
    event.preventDefault();
    const along = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.shiftKey || Math.abs(along) > Math.abs(event.deltaY)) {
      bringInSight(first + (along * count) / width, count);
    } else {
      zoomTimeline(Math.exp(-event.deltaY * 0.003), frameAt(x));
    }
  },
  { passive: false },
);

let revealed = state.selected;

function revealSelectedLane() {
  const place = state.project?.objects.findIndex(({ id }) => id === state.selected) ?? -1;
  if (place < 0 || revealed === state.selected) return;
  revealed = state.selected;
  const least = (place + 1) * LANE + strip.clientHeight - timeline.clientHeight;
  timeline.scrollTop = Math.min(place * LANE, Math.max(least, timeline.scrollTop));
}

const redraw = onNextPaint(() => {
  if (!state.project) return;
  drawLanes(state.project); // first, since it may bring a scroll bar
  drawStrip(state.project);
  revealSelectedLane();
});
let followed = state.frame;

watch(() => {
  const { frame, project } = state;
  const { first, count } = inSight();
  const isOutOfSight = frame + 1 <= first || frame >= first + count;
  if (frame !== followed && isOutOfSight && !state.isScrubbing)
    bringInSight(frame - count / 4, count);
  followed = frame;
  timeline.ariaValueNow = String(frame);
  timeline.ariaValueMax = String((project?.clip.frames ?? 1) - 1);
  redraw();
});
new ResizeObserver(redraw).observe(timeline);
timeline.onscroll = redraw;
