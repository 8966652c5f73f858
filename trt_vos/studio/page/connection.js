// Keeps the page's copy of the server's state, and says when the connection is lost.

import { Refusal, address, request } from "./api.js";
import { byId, pause, setText } from "./dom.js";
import { clearNotices, notify, offerUndo } from "./notices.js";
import { laneOf, state, update, watch } from "./store.js";

/** @import { Project, Studio } from "./types.js" */

const RETRY_MILLISECONDS = 700;
/** @type {HTMLElement | null} */
let failureNotice = null;

/** Where the person is, which a reload or a restart of the server keeps. */
function keepPlace() {
  const { project, frame, selected, camera, view } = state;
  if (project) sessionStorage[project.clip.out] = JSON.stringify({ frame, selected, camera, view });
}

/** @param {Project} project */
function open(project) {
  const frame = project.objects[0]?.first_frame ?? project.start;
  const place = JSON.parse(sessionStorage[project.clip.out] ?? "{}");
  update({ frame, selected: null, camera: null, view: "overlay", ...place });
  update({ prepared: null, shown: null, hover: null, gestures: [], isPlaying: false });
}

/** @param {Studio} studio */
export function receive(studio) {
  const [earlier, project] = [state.project, studio.project];
  const isSameClip = earlier?.clip.key === project?.clip.key;
  if (earlier && project && isSameClip && project.revision < earlier.revision) return;
  if (!isSameClip) {
    keepPlace();
    clearNotices();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    if (project) open(project);
  }
  const wasListed = Boolean(laneOf(state.selected));
  update({ studio, project });
  if (!studio.takes_clicks && ["add", "subtract", "box"].includes(state.tool)) {
    update({ tool: "brush" });
  }
  if (!project) return;
  // A new object is selected before the server has heard of it.
  if (!laneOf(state.selected) && (wasListed || !state.unsaved)) {
    update({ selected: (wasListed ? project.objects.at(-1) : project.objects[0])?.id ?? null });
  }
  const tracked = state.followsTracking ? project.activity?.frame : null;
  update({ frame: Math.min(tracked ?? state.frame, project.clip.frames - 1) });
  for (const warning of project.warnings) {
    if (!(isSameClip && earlier?.warnings.includes(warning)))
      notify("warning", warning, { stays: true });
  }
  const { notice } = project;
  if (notice && earlier && isSameClip && notice.number !== earlier.notice?.number) {
    if (notice.edit_number === null) notify("warning", notice.text, { stays: true });
    else offerUndo(notice.text, notice.edit_number, "warning");
  }
  if (project.failure !== earlier?.failure) {
    failureNotice?.remove();
    failureNotice = project.failure ? notify("error", project.failure, { stays: true }) : null;
  }
}

function listen() {
  const url = address("events");
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  socket.onmessage = (message) => {
    receive(JSON.parse(message.data));
    update({ connection: "open" });
  };
  return new Promise((ended) => (socket.onclose = ended));
}

export async function stayConnected() {
  for (;;) {
    try {
      await request(address("health"));
      await listen();
      update({ connection: "lost", isPlaying: false });
    } catch (error) {
      update({ connection: error instanceof Refusal && error.status === 401 ? "refused" : "lost" });
    }
    await pause(RETRY_MILLISECONDS);
  }
}

addEventListener("pagehide", keepPlace);

watch(() => {
  const saved = state.unsaved ? "Your last edit is not saved yet." : "Your work is saved.";
  const messages = {
    lost:
      `The studio cannot be reached. ${saved} If you start it again, use the new tab that it ` +
      "opens, or the address that it prints. This tab goes on only if that address is the same.",
    refused:
      `The studio was started again. ${saved} Use the new tab that it opened, ` +
      "or the address that it printed.",
    connecting: "",
    open: "",
  };
  setText(byId("offline"), messages[state.connection]);
  byId("offline").hidden = !messages[state.connection];
});
