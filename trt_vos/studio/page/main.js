// Starts the page. Each module that is imported attaches itself to its part.

import { stayConnected } from "./connection.js";
import "./controls.js";
import { resendUnsaved } from "./edits.js";
import "./frames.js";
import "./home.js";
import "./hover.js";
import "./objects.js";
import "./panels.js";
import "./stage.js";
import "./status.js";
import "./timeline.js";
import { update } from "./store.js";

update();
resendUnsaved();
stayConnected();
