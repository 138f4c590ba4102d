// The dashboard's entry point. It polls the status, and updates the panels whose data has changed.
import "./dashboard/accuracy.js";
import "./dashboard/alerts.js";
import "./dashboard/forecast.js";
import "./dashboard/nodes.js";
import { showCapabilities } from "./dashboard/capabilities.js";
import { loadGlossary } from "./dashboard/glossary.js";
import { showInputCounts } from "./dashboard/input.js";
import { clearKeys, fetchStatus, onKeyChange } from "./dashboard/keys.js";
import { showNotice, showRunState } from "./dashboard/notices.js";
import { showOverview } from "./dashboard/overview.js";
import { clearOutputs, isPointerPressed } from "./dashboard/outputs.js";
import { invalidatePanels, updatePanels } from "./dashboard/panels.js";
import { ApiError, isNetworkError } from "./dashboard/requests.js";
import { resetStreamState, view } from "./dashboard/view.js";

const POLL_INTERVAL_MS = 500;
const UNAUTHORIZED_POLL_INTERVAL_MS = 5000;

let pollController = new AbortController();
let runId = null;

function showContent(isShown) {
  getElement("content").hidden = getElement("pause").hidden = !isShown;
}

function setPaused(isPaused) {
  view.isPaused = isPaused;
  getElement("pause").textContent = isPaused ? "Resume" : "Pause";
}

// Removes every trace of the stream from the page, and discards the responses in flight.
function clearStream() {
  resetStreamState();
  invalidatePanels();
  clearOutputs();
  setPaused(false);
  getElement("pair").hidden = true;
  getElement("search").value = "";
}

function clearRun() {
  clearStream();
  clearKeys();
  showContent(false);
}

async function refreshPage(signal) {
  const { status, keyError } = await fetchStatus(signal);
  signal.throwIfAborted();
  // `forget` may have erased nodes before a restart, so even a paused page keeps nothing.
  if (runId !== null && runId !== status.run_id) clearStream();
  runId = status.run_id;
  if (isPointerPressed()) return;
  showContent(!keyError);
  if (keyError) {
    clearStream();
    return showNotice("No such key", "bad", keyError);
  }
  if (status.stream) setTimeStyle(status.stream.times);
  showRunState(status);
  if (view.isPaused) return;
  view.status = status;
  showCapabilities(status);
  showOverview();
  showInputCounts(status);
  updatePanels();
}

function showPollError(error) {
  if (error.status === 401) {
    clearRun();
    const text = getToken() ? "The token is invalid. Enter the current one." : "This server requires a token.";
    showNotice("Unauthorized", "", text);
    if (document.activeElement === document.body) getElement("token").focus();
  } else if (error instanceof ApiError || isNetworkError(error)) {
    invalidatePanels();
    const cause = error instanceof ApiError ? `reports an error: ${error.message}` : "is not responding";
    showNotice("Disconnected", "bad", `The server ${cause}. The page is not current, and is retrying.`);
  } else {
    reportError(error);
  }
}

async function pollServer(signal) {
  while (!signal.aborted) {
    let intervalMs = POLL_INTERVAL_MS;
    try {
      if (!document.hidden) await refreshPage(signal);
    } catch (error) {
      if (!signal.aborted) showPollError(error);
      if (error.status === 401) intervalMs = UNAUTHORIZED_POLL_INTERVAL_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

function restartPolling() {
  pollController.abort();
  pollController = new AbortController();
  showNotice("Connecting", "");
  pollServer(pollController.signal);
}

onKeyChange(() => {
  clearStream();
  restartPolling();
});
addEventListener("tokenchange", () => {
  clearRun();
  restartPolling();
});
getElement("pause").addEventListener("click", () => setPaused(!view.isPaused));
loadGlossary();
restartPolling();
