// The state in the header, and the notice that gives its cause.
import { formatCount, setText } from "./text.js";
import { view } from "./view.js";

const MAX_UPDATE_AGE_SECONDS = 20;
const WARMUP_WINDOW_COUNT = 3;
const NOTICE_STATES = {
  rejecting: "Rejecting rows",
  filtered: "All filtered out",
  stalled: "Stalled",
  expired: "Expired",
};

// `tone` is "good", "bad", or "" for a state that needs no action.
export function showNotice(state, tone, text = "") {
  setText("state", state);
  setText("banner", text);
  getElement("state").dataset.tone = getElement("banner").dataset.tone = tone;
  getElement("banner").hidden = !text;
}

// Returns the faults as [state, text], with the most important first.
function listFaults({ state, source, blocked_sink, sink_blocked_seconds, notices }) {
  const faults = [];
  if (blocked_sink) {
    const sink = blocked_sink === "-" ? "standard output" : blocked_sink;
    const text = `A write to ${sink} has been blocked for ${formatDuration(sink_blocked_seconds)}.`;
    faults.push(["Sink blocked", `${text} The run reads no links until it completes.`]);
  }
  if (state === "unreachable") faults.push(["Source down", `${source} is unreachable, and the run is retrying.`]);
  return [...faults, ...notices.map(({ kind, message }) => [NOTICE_STATES[kind] ?? "Warning", message])];
}

function describeWait(source, stream) {
  const scope = view.key === null ? "" : " for this key";
  if (stream?.restored) return `The run has resumed from its state. No link has arrived${scope} since then.`;
  if (!stream?.held) return `No links have been received${scope} from ${source} yet.`;
  const rule = "The first links are held until two of them agree on the time.";
  return `${formatCount(stream.held, "link")} ${stream.held === 1 ? "has" : "have"} been received${scope}. ${rule}`;
}

// Returns [state, text] for a run that has no fault but is not live, or null.
function describeProgress({ state, source, silent_seconds, stream }) {
  if (state === "starting") {
    return ["Starting", "The run is opening its source. The first run also compiles kernels, for up to 30 seconds."];
  }
  if (state === "ended") {
    const expiry = stream?.expired ? ` The last one expired at ${formatTime(stream.end)}.` : "";
    return ["Ended", `The source has ended, so there will be no further forecast.${expiry}`];
  }
  if (silent_seconds > MAX_UPDATE_AGE_SECONDS) {
    const silence = `The run has sent no update for ${formatDuration(silent_seconds)}.`;
    return ["Busy", `${silence} It is processing a large window, or compiling kernels on first use.`];
  }
  if (!stream?.links || stream.restored) return ["Waiting", describeWait(source, stream)];
  if (stream.start === null) {
    const dueText = stream.due === null ? "" : `, at ${formatTime(stream.due)}`;
    return ["Warming up", `The first forecast is computed when the first window closes${dueText}.`];
  }
  if (stream.windows < WARMUP_WINDOW_COUNT) {
    return ["Warming up", "Each window is scored when it closes, and forecasts improve as the model is trained."];
  }
  return null;
}

export function showRunState(status) {
  const faults = listFaults(status);
  const progress = describeProgress(status);
  if (faults.length) {
    const entries = status.state === "ended" ? [progress, ...faults] : faults;
    showNotice(entries[0][0], "bad", entries.map(([, text]) => text).join(" "));
  } else if (progress) {
    showNotice(progress[0], "", progress[1]);
  } else if (view.isPaused) {
    showNotice("Paused", "");
  } else {
    showNotice("Live", "good");
  }
}
