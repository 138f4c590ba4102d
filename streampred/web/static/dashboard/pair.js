// The selected pair: its forecast, its recent windows and the reasons for the forecast.
import { showDefinitions } from "./glossary.js";
import { Panel } from "./panels.js";
import { formatPair, setText } from "./text.js";
import { getModelName, hasForecast, view } from "./view.js";

const section = getElement("pair");
let opener = null; // the element that had the focus when the pair was selected, and the output around it

function describeForecast({ start, end, links, expected, probability, listed }) {
  const figures = [
    `predicted links ${formatNumber(links)}`,
    expected !== null && `expected links ${formatNumber(expected)}`,
    probability !== null && `probability of at least one link ${formatNumber(probability)}`,
  ];
  const remark = listed ? "" : " The forecast does not list this pair.";
  return `${formatPeriod(start, end)}: ${figures.filter(Boolean).join(", ")}.${remark}`;
}

function showPair(pair) {
  section.hidden = !pair;
  if (!pair) return;
  setText("pair-title", formatPair(pair, pair.directed || pair.bipartite));
  setText("pair-note", describeForecast(pair));
  charts.pairHistory(getElement("history"), { ...pair.history, model: getModelName() });
  const empty = pair.listed ? "This model gives no reasons." : "Only a listed pair has reasons.";
  charts.table(getElement("contributions"), { rows: pair.reasons, label: "Reasons", empty });
  showDefinitions(getElement("reason-terms"), pair.definitions);
}

const panel = new Panel({
  targetId: "contributions",
  load: (request) => (view.pair && hasForecast() ? request("explain", view.pair) : null),
  render: showPair,
});

export async function selectPair({ u, v }) {
  const element = document.activeElement;
  const pair = (view.pair = { u, v });
  await panel.reload();
  if (view.pair !== pair || section.hidden) return;
  opener = { element, output: element.closest("[data-output]") };
  getElement("pair-title").focus({ preventScroll: true });
  section.scrollIntoView({ block: "nearest" });
}

function closePair() {
  view.pair = null;
  panel.invalidate();
  section.hidden = true;
  // A new forecast may have removed the row that opened the pair.
  (opener?.element.isConnected ? opener.element : opener?.output?.querySelector("button, .plot"))?.focus();
}

getElement("close").addEventListener("click", closePair);
section.addEventListener("keydown", ({ key }) => key === "Escape" && closePair());
