// JSON requests about the selected key.
import { view } from "./view.js";

export class ApiError extends Error {
  constructor(status, detail) {
    super(typeof detail === "string" ? detail : `HTTP status ${status}`);
    this.status = status;
  }
}

class NetworkError extends Error {}

export const isNetworkError = (error) => error instanceof NetworkError;

// Replaces each time, such as `start`, with its `start_seconds`, because a local time can occur twice.
function parseBody(text) {
  return JSON.parse(text, function preferSeconds(name, value) {
    return this[`${name}_seconds`] ?? value;
  });
}

export async function fetchJson(route, parameters, signal) {
  let response, body;
  try {
    response = await sendRequest(`api/${route}`, { key: view.key, ...parameters }, signal);
    // A proxy's error page is not JSON.
    body = await (response.ok ? response.text().then(parseBody) : response.json().catch(() => ({})));
  } catch (cause) {
    throw new NetworkError(`api/${route} did not respond`, { cause });
  }
  if (!response.ok) throw new ApiError(response.status, body.detail);
  return body;
}
