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
 * @param {number} first
 * @param {number} last
 */
export const framesText = (first, last) =>
  first === last ? `frame ${first}` : `frames ${first} to ${last}`;

/** @param {number} seconds since 1970 */
export const dateText = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/**
 * The server's messages are written for the terminal: a cause, and then remedies. Those remedies
 * that name a flag or a command are left out. A file's name keeps its spelling.
 * @param {string} message
 */
export function sentence(message) {
  const [cause, ...remedies] = message.split(/(?=; |, or |\n)/);
  return [cause, ...remedies.filter((remedy) => !/ --[a-z]|`/.test(remedy))]
    .join("")
    .replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/(?<![.?])$/, ".");
}
