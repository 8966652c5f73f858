// Numbers and messages, as people read them.

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} seconds such as 1:02:03.45, or 2:03.45 */
export function clock(seconds) {
  const [hours, rest] = new Date(Math.max(0, seconds) * 1000)
    .toISOString()
    .slice(11, 22)
    .split(/:(.*)/);
  return Number(hours) ? `${Number(hours)}:${rest}` : rest.replace(/^0/, "");
}

/** @param {number} seconds */
export function roughly(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * The server's messages begin in lower case, for the terminal. A file's name keeps its spelling.
 * @param {string} message
 */
export const sentence = (message) =>
  message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");
