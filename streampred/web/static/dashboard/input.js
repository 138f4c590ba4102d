// The health of the input: counters of the stream and of the whole run, and suspect clocks.
import { clearElement } from "./outputs.js";
import { Panel } from "./panels.js";
import { formatCount, formatRate, setText } from "./text.js";
import { view } from "./view.js";

const formatOffset = (seconds) => `${formatDuration(Math.abs(seconds))} ${seconds > 0 ? "ahead" : "behind"}`;

function showStreamCounts(stream) {
  setText("stream-title", view.key === null ? "Links" : `Links of ${view.key}`);
  charts.tiles(getElement("stream-counts"), [
    ["Late", stream?.late ?? 0, "after their window"],
    ["Buffered", stream?.waiting ?? 0, "not processed yet"],
    ["Held", stream?.held ?? 0, "until their time is confirmed"],
    ["Self-loops", stream?.self_loops ?? 0, "dropped"],
  ]);
}

function showRunCounts({ keys, links, held, links_per_second, rejected, filtered, backlog, reject_reasons }) {
  setText("run-title", keys ? `Whole run, all ${formatCount(keys, "key")}` : "Source");
  const scope = keys ? " in the whole run" : "";
  const linkCount = formatCount(links + held, "link");
  charts.tiles(getElement("run-counts"), [
    ...(keys ? [["Links per second", formatRate(links_per_second), linkCount + scope]] : []),
    ["Rejected", rejected, `invalid rows${scope}`],
    ["Filtered out", filtered, `by --where${scope}`],
    ...(backlog === null ? [] : [["Unread", backlog, `records${scope}`]]),
  ]);
  const rows = reject_reasons.map(({ reason, count }) => ({ "rejected because": reason, rows: count }));
  if (rows.length) charts.table(getElement("reject-reasons"), rows);
  else clearElement(getElement("reject-reasons"));
}

export function showInputCounts(status) {
  showStreamCounts(status.stream);
  showRunCounts(status);
}

function showClocks(clocks) {
  const summary = clocks && [
    `The times of ${formatCount(clocks.skewed, "link")} disagreed with those of the others.`,
    clocks.offset_seconds ? `The recent ones were ${formatOffset(clocks.offset_seconds)}.` : "",
    clocks.nodes.length ? "Check the clocks of these nodes." : "No single node accounts for them.",
  ];
  setText("clocks-note", summary?.join(" ") ?? "No link's time has disagreed with those of the others.");
  if (!clocks?.nodes.length) return clearElement(getElement("clocks"));
  charts.table(getElement("clocks"), clocks.nodes.map(({ node, offset_seconds, links }) => (
    { node, clock: formatOffset(offset_seconds), "recent links": links }
  )));
}

new Panel({
  targetId: "clocks",
  isIndependent: true,
  getVersion: () => view.status.stream?.skewed,
  load: (request) => (view.status.stream?.skewed ? request("clocks") : null),
  render: showClocks,
});
