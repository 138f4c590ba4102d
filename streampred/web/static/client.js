// The API client of the dashboard and of /docs. It takes the token from the URL fragment #token= or from the login
// form, and dispatches "tokenchange" on `window` when either supplies a new one.
"use strict";

const REQUEST_TIMEOUT_MS = 15000;
const TOKEN_FRAGMENT_PREFIX = "#token=";
const getElement = (id) => document.getElementById(id);

// The possible values of the token. The first is in use, and the others are tried if the server refuses it.
let tokenCandidates = sessionStorage.token ? [sessionStorage.token] : [];

const getToken = () => tokenCandidates[0] ?? null;

function storeTokenCandidates(candidates) {
  tokenCandidates = candidates;
  sessionStorage.token = getToken() ?? "";
}

// A header cannot hold every character, and a valid token has only printable ASCII.
function changeToken(...candidates) {
  const sanitized = candidates.map((candidate) => candidate.trim().replace(/[^!-~]/g, "?"));
  storeTokenCandidates([...new Set(sanitized)].filter(Boolean));
  dispatchEvent(new Event("tokenchange"));
}

// A "%41" in the fragment is either an encoded "A" or part of a raw token, in which the browser encodes only "<>`.
function readTokenFragment() {
  if (!location.hash.startsWith(TOKEN_FRAGMENT_PREFIX)) return;
  const text = location.hash.slice(TOKEN_FRAGMENT_PREFIX.length);
  const decodeMatches = (pattern) => text.replace(pattern, decodeURIComponent);
  history.replaceState(null, "", location.pathname + location.search);
  changeToken(decodeMatches(/%[0-7][0-9a-f]/gi), decodeMatches(/%(22|3C|3E|60)/g), text);
}

// Omits parameters that are null or undefined. Paths are relative, so that a proxy may serve them under a prefix.
async function sendRequest(path, parameters = {}, signal = undefined) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  const candidates = tokenCandidates;
  const response = await fetch(`${path}?${query}`, {
    headers: candidates.length ? { Authorization: `Bearer ${candidates[0]}` } : {},
    signal: AbortSignal.any([AbortSignal.timeout(REQUEST_TIMEOUT_MS), signal].filter(Boolean)),
  });
  const isRefused = response.status === 401;
  if (isRefused && candidates === tokenCandidates && candidates.length > 1) storeTokenCandidates(candidates.slice(1));
  if (candidates !== tokenCandidates) return sendRequest(path, parameters, signal);
  getElement("login").hidden = !isRefused;
  return response;
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  changeToken(getElement("token").value);
  event.target.reset();
});
addEventListener("hashchange", readTokenFragment);
readTokenFragment();
