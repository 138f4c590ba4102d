// Keeps the panels up to date. Those of the forecast load from one view that the server has pinned, and are drawn
// together. An independent panel, whose data is not part of that view, neither waits for them nor delays them.
import { holdHeight, waitForPointerRelease } from "./outputs.js";
import { ApiError, fetchJson, isNetworkError } from "./requests.js";
import { formatSentence } from "./text.js";
import { getForecastVersion, view } from "./view.js";

// Data can change without a new forecast, as when a node first appears or is erased.
const MAX_DATA_AGE_MS = 10000;

const panels = [];
const pendingLoads = new Set(); // of the panels that are not independent

async function waitForAllLoads(load) {
  pendingLoads.add(load);
  await Promise.allSettled([load]);
  pendingLoads.delete(load);
  while (pendingLoads.size) await Promise.allSettled(pendingLoads);
}

export class Panel {
  #options;
  #controller = null;
  #version = null;
  #loadedAt = 0;

  // `load(request)` returns the data, where `request(route, parameters)` fetches JSON. `render(data)` draws it, and
  // `targetId` names the element that shows an error instead. The panel reloads when `getVersion()` changes.
  // `isIndependent` is false by default.
  constructor(options) {
    this.#options = { getVersion: getForecastVersion, ...options };
    panels.push(this);
  }

  get isIndependent() {
    return Boolean(this.#options.isIndependent);
  }

  update() {
    const isCurrent = this.#version === this.#getVersion() && performance.now() - this.#loadedAt < MAX_DATA_AGE_MS;
    if (!isCurrent && !this.#controller) this.reload();
  }

  // Discards the response in flight, if any.
  invalidate() {
    this.#controller?.abort();
    this.#controller = this.#version = null;
  }

  async reload() {
    this.invalidate();
    if (!view.status) return;
    const { load, render, targetId } = this.#options;
    const { signal } = (this.#controller = new AbortController());
    this.#version = this.#getVersion();
    this.#loadedAt = performance.now();
    try {
      const pin = { view_id: this.isIndependent || view.isPaused ? null : view.pinnedStream?.view_id };
      const loading = load((route, parameters) => fetchJson(route, { ...pin, ...parameters }, signal));
      if (!this.isIndependent) await waitForAllLoads(Promise.resolve(loading));
      const data = await loading;
      await waitForPointerRelease();
      if (signal.aborted) return;
      holdHeight(getElement(targetId));
      render(data);
    } catch (error) {
      if (signal.aborted) return;
      if (isNetworkError(error)) this.#version = null; // retry; the poll of the status reports an outage
      else if (error instanceof ApiError) showPlaceholder(getElement(targetId), formatSentence(error.message));
      else throw error;
    } finally {
      if (!signal.aborted) this.#controller = null;
    }
  }

  #getVersion() {
    return JSON.stringify(this.#options.getVersion());
  }
}

export function updatePanels() {
  const isRefreshing = pendingLoads.size > 0;
  if (!isRefreshing) view.pinnedStream = view.status.stream;
  panels.filter((panel) => panel.isIndependent || !isRefreshing).forEach((panel) => panel.update());
}

export const invalidatePanels = () => panels.forEach((panel) => panel.invalidate());
