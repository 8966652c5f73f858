// Starts the page. Each module that is imported attaches itself to its part.

import { stayConnected } from "./connection.js";
import "./controls.js";
import "./frames.js";
import "./hover.js";
import "./objects.js";
import "./stage.js";
import "./status.js";
import "./timeline.js";
import { update } from "./store.js";

update();
stayConnected();
