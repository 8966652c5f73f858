// What the server sends. /api/openapi.json has the same in full.

/**
 * @typedef {[number, number]} Point x and y, in the frame's pixels
 * @typedef {[number, number][]} Ranges first and last frames
 * @typedef {[number, number, number, number]} Corners
 *
 * @typedef {object} Marked
 * @property {number} frame
 * @property {Point[]} points
 * @property {Point[]} negative_points
 * @property {Corners | null} box
 * @property {boolean} absent
 * @property {boolean} ends
 * @property {boolean} is_found
 *
 * @typedef {object} Lane
 * @property {number} id
 * @property {string | null} name
 * @property {string | null} class_name
 * @property {string} colour
 * @property {boolean} hidden
 * @property {Ranges} absent_frames
 * @property {number | null} first_frame
 * @property {Marked[]} marks
 * @property {Ranges} stored
 * @property {Ranges} tracked
 * @property {Ranges} absent
 * @property {Ranges} shown
 * @property {Ranges} unrecognised
 *
 * @typedef {object} Doubt
 * @property {number} id
 * @property {number} first
 * @property {number} last
 * @property {number} frame
 * @property {"maybe_here" | "unrecognised" | "cut" | "vanishes" | "appears" | "uncertain" | "jumps"} reason
 *
 * @typedef {object} ExportFile
 * @property {string} format
 * @property {string} ending
 * @property {string} name
 * @property {number} time
 * @property {boolean} is_current
 *
 * @typedef {object} Summary
 * @property {string} key
 * @property {string} name
 * @property {string} folder
 * @property {number} time
 * @property {number} objects
 * @property {"unmarked" | "unfinished" | "complete" | "no_clip"} status
 * @property {ExportFile[]} exports
 *
 * @typedef {object} Clip
 * @property {string} key
 * @property {string} name
 * @property {string} out
 * @property {number} width
 * @property {number} height
 * @property {number} pixel_aspect
 * @property {number} frames
 * @property {number} rate
 * @property {boolean} is_video
 *
 * @typedef {object} Activity
 * @property {"waiting" | "reading" | "settling" | "finding" | "tracking" | "finishing" | "exporting"} phase
 * @property {boolean} is_asked
 * @property {boolean} is_stopping
 * @property {number} done
 * @property {number} total
 * @property {number | null} frame
 * @property {number | null} seconds_left
 *
 * @typedef {object} Project
 * @property {Clip} clip
 * @property {number} revision
 * @property {number} masks_revision
 * @property {number} edit_number
 * @property {Lane[]} objects
 * @property {number} next_id
 * @property {number} start
 * @property {number | null} end
 * @property {Ranges} tracked
 * @property {Ranges} stored
 * @property {number[]} cuts
 * @property {Doubt[]} doubts
 * @property {string[]} searching
 * @property {number} left_forward
 * @property {number} left_backward
 * @property {boolean} is_complete
 * @property {boolean} can_undo
 * @property {boolean} can_redo
 * @property {Activity | null} activity
 * @property {string | null} failure
 * @property {string[]} warnings
 * @property {{number: number, text: string, edit_number: number | null} | null} notice
 * @property {string[]} exporting
 * @property {{ticket: string | null, name: string, warnings: string[]} | null} exported
 * @property {ExportFile[]} exports
 *
 * @typedef {object} Studio
 * @property {string} engine
 * @property {boolean} takes_clicks
 * @property {string[]} classes
 * @property {number} max_upload_bytes
 * @property {Project | null} project
 *
 * @typedef {{id: number, top: number, rows: number[][]}} Shape
 * @typedef {"untracked" | "outdated" | "draft" | "marked" | "tracked"} Status
 * @typedef {{name: string, status: Status, shapes: Shape[]}} FrameMasks
 */

export {};
