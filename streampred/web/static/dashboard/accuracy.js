// The charts of past windows: totals, F-scores and weights.
import { showDefinitions } from "./glossary.js";
import { showOverview } from "./overview.js";
import { Panel } from "./panels.js";
import { formatCount, setText } from "./text.js";
import { getModelName, view } from "./view.js";

const MAX_CHART_WINDOW_COUNT = 336;

const describePooledScore = ({ model, windows, f_score }) =>
  `Over ${formatCount(windows, "window")}, ${model} scores F ${f_score.toFixed(3)} out of 1. ` +
  "The comparison with the persistence baseline starts with the next scored window.";

function showScores(scores) {
  view.scores = scores;
  showOverview();
  // The history of windows starts with the first run that had --serve.
  const lacksHistory = !scores.start.length && view.status.stream?.windows > 0;
  const empty = lacksHistory ? "The chart starts with the next scored window." : "No window has been scored yet.";
  setText("verdict", lacksHistory ? describePooledScore(view.status.stream) : scores.summary);
  const model = getModelName();
  const baselineScores = { ...scores, tp: scores.persistence_tp, predicted: scores.persistence_predicted };
  const models = [[model, scores], ...(model === "persistence" ? [] : [["persistence", baselineScores]])];
  const span = getRollingWindowCount(scores.appeared);
  setText("rolling-span", `A point is one window. A line pools the last ${span} windows with links.`);
  charts.totals(getElement("totals"), { ...scores, model, empty });
  charts.fScores(getElement("f-scores"), { models, excluded: scores.excluded, empty });
}

function showWeights(series) {
  charts.weights(getElement("weights"), series);
  showDefinitions(getElement("weight-terms"), series.definitions);
}

new Panel({
  targetId: "totals",
  load: (request) => request("scores", { limit: MAX_CHART_WINDOW_COUNT, annotate: true }),
  render: showScores,
});
new Panel({ targetId: "weights", load: (request) => request("weights"), render: showWeights });
