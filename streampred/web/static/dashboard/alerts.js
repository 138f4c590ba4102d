// The incidents, with the observed and the expected count of each.
import { selectNode } from "./nodes.js";
import { selectPair } from "./pair.js";
import { clearElement } from "./outputs.js";
import { Panel } from "./panels.js";
import { formatCount, formatPair, setText } from "./text.js";
import { hasCapability, view } from "./view.js";

const MAX_ROW_COUNT = 50;
const MAX_BAR_COUNT = 4;

function formatSubject(alert) {
  if (alert.u === null) return "the whole stream";
  return alert.v === null ? isolateName(alert.u) : formatPair(alert, view.forecast?.directed || view.forecast?.bipartite);
}

function selectSubject({ u, v }) {
  if (v !== null) return selectPair({ u, v });
  getElement("search").value = u;
  getElement("search").focus();
  selectNode(u);
}

function describeAlerts({ alerts, open, total }) {
  const omission = total > alerts.length ? ` The table lists ${alerts.length} of them.` : "";
  const order = "Open incidents come first, then the newest. Select one about a pair or a node to see it.";
  return `${formatCount(total, "incident")}, ${formatNumber(open)} open.${omission} ${order}`;
}

function showAlerts(result) {
  const alerts = result?.alerts ?? [];
  setText("alerts-note", alerts.length ? describeAlerts(result) : "");
  const rows = alerts.map((alert) => ({
    opened: alert.time,
    status: alert.resolved_time === null ? "open" : `resolved ${formatTime(alert.resolved_time)}`,
    kind: alert.kind,
    subject: formatSubject(alert),
    observed: alert.observed,
    expected: alert.expected,
    reason: alert.reason,
    _id: alert.id,
    _alert: alert,
    _unselectable: alert.u === null,
  }));
  const empty = "There has been no alert. None is raised during the warm-up, which is usually the first two days.";
  const table = { rows, time_columns: ["opened"], key_columns: ["_id"], empty };
  charts.table(getElement("alerts"), table, (row) => selectSubject(row._alert));
  if (!rows.length) return clearElement(getElement("alert-counts"));
  const bars = rows.slice(0, MAX_BAR_COUNT).map(({ kind, subject, observed, expected }) => (
    { name: `${kind}: ${subject}`, observed, expected }
  ));
  charts.observedExpected(getElement("alert-counts"), { rows: bars, x: "links or partners in the window" });
}

new Panel({
  targetId: "alerts",
  isIndependent: true,
  getVersion: () => [view.status.alerts_version, hasCapability("alerts"), view.forecast?.directed],
  load: (request) => hasCapability("alerts") && view.status.stream && request("alerts", { limit: MAX_ROW_COUNT }),
  render: showAlerts,
});
