// The list of keys, and the status of the selected one.
import { fetchJson } from "./requests.js";
import { formatSentence } from "./text.js";
import { view } from "./view.js";

const keySelect = getElement("key");
let keys = [];
let listVersion = null;
let missingKey = null; // { key, detail }, so that the server is asked for the cause only once

function selectKey(key) {
  view.key = key;
  history.replaceState(null, "", `?${new URLSearchParams({ key })}`);
}

export function onKeyChange(listener) {
  keySelect.addEventListener("change", () => {
    selectKey(keySelect.value);
    listener();
  });
}

export function clearKeys() {
  keys = [];
  listVersion = null;
  missingKey = null;
  showKeys();
}

// Replacing the options closes an open list, so they are replaced only if they differ.
function showKeys() {
  const options = keys.map((key) => new Option(key, key, false, key === view.key));
  if (keys.length && !keys.includes(view.key)) {
    options.unshift(Object.assign(new Option("Choose a key", "", false, true), { disabled: true }));
  }
  const listValues = (elements) => JSON.stringify([...elements].map((option) => option.value));
  if (listValues(options) !== listValues(keySelect.options)) keySelect.replaceChildren(...options);
  getElement("key-field").hidden = !keys.length;
}

async function refreshKeys(status, signal) {
  const version = `${status.run_id} ${status.keys_version}`;
  if (version !== listVersion) {
    const currentKeys = status.keys ? await fetchJson("keys", { key: null }, signal) : [];
    signal.throwIfAborted();
    keys = currentKeys;
    listVersion = version;
  }
  if (view.key === null && keys.length) selectKey(keys[0]);
  showKeys();
}

function describeMissingKey(runStatus) {
  const advice = keys.length
    ? "Choose another key above."
    : runStatus.stream
      ? "Remove ?key= from the address."
      : "The run has no key at present.";
  return `${formatSentence(missingKey.detail.replace(": see /api/keys", ""))} ${advice}`;
}

// Returns { status }, with a `keyError` if the run does not have the selected key.
export async function fetchStatus(signal) {
  const { key } = view;
  const isMissing = missingKey?.key === key && !keys.includes(key);
  let status;
  try {
    status = await fetchJson("status", { key: isMissing ? null : key, pin: true }, signal);
  } catch (error) {
    if (error.status !== 404 || key === null || isMissing) throw error;
    missingKey = { key, detail: error.message };
    keys = keys.filter((other) => other !== key);
    return fetchStatus(signal);
  }
  await refreshKeys(status, signal);
  if (view.key !== key) return fetchStatus(signal);
  return isMissing ? { status, keyError: describeMissingKey(status) } : { status };
}
