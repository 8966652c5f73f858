// Requests to the server.

import { state } from "./store.js";

const token = new URLSearchParams(location.search).get("token") ?? "";

/** The server could not be reached. */
export class Unreachable extends Error {}

/** The server said no. */
export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isForOtherClip = (error) => error instanceof Refusal && error.status === 409;

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * The clip's key keeps a request that is late from acting on another clip.
 * @param {string} path below /api/
 * @param {Record<string, string>} query
 */
export function address(path, query = {}) {
  const url = new URL(`api/${path}`, location.href);
  const clip = state.project?.clip.key;
  url.search = new URLSearchParams({ ...(clip ? { clip } : {}), ...query, token }).toString();
  return url;
}

/**
 * @param {URL} url
 * @param {RequestInit} [options]
 */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Unreachable("the studio cannot be reached");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(reply.detail ?? `the server failed (${response.status})`, response.status);
}

/**
 * @param {URL} url
 * @param {object} [body]
 * @param {Record<string, string>} headers
 */
export const post = (url, body, headers = {}) =>
  request(url, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...headers },
    body: body && JSON.stringify(body),
  });
