// The run's settings in the header, and the tiles of the main figures.
import { formatRate, setText } from "./text.js";
import { hasCapability, hasForecast, view } from "./view.js";

const MAX_LIVE_LAG_SECONDS = 90 * 86400;

function createScoreTile(scores) {
  const appeared = scores ? sum(scores.appeared) : 0;
  if (!appeared) return ["Recent F-score", null, "no recent window to score"];
  const formatFScore = (tp, predicted) => ((2 * sum(tp)) / (sum(predicted) + appeared)).toFixed(3);
  const baseline = formatFScore(scores.persistence_tp, scores.persistence_predicted);
  return ["Recent F-score", formatFScore(scores.tp, scores.predicted), `persistence ${baseline}`];
}

function createForecastTile(forecast) {
  if (!forecast || !hasForecast()) return ["Links forecast", null, "no forecast yet"];
  const [total, low, high] = [forecast.total, forecast.low, forecast.high].map(Math.round).map(formatNumber);
  return ["Links forecast", total, forecast.high === null ? "in this window" : `80% interval: ${low} to ${high}`];
}

function createRateTile(stream) {
  const { links = 0, held = 0, links_per_second: rate = 0 } = stream ?? {};
  const heldText = held ? `, ${formatNumber(held)} held` : "";
  return ["Links per second", formatRate(rate), `${formatNumber(links + held)} in total${heldText}`];
}

function createLagTile(stream) {
  if (stream?.latest == null) return ["Latest link", null, stream?.held ? "not confirmed yet" : "no links yet"];
  const lag = stream.lag_seconds;
  if (lag === null) return ["Latest link", formatTime(stream.latest), "of elapsed time"];
  const age = `${formatDuration(Math.abs(lag))} ${lag < 0 ? "ahead" : "ago"}`;
  return ["Latest link", lag > MAX_LIVE_LAG_SECONDS ? "historical" : age, formatTime(stream.latest)];
}

export function showOverview() {
  const { source, stream } = view.status;
  const settings = stream ? [`${stream.model} model`, `window ${stream.window}`, getZoneName()] : [];
  setText("summary", [source, ...settings].join(" · "));
  charts.tiles(getElement("tiles"), [
    createForecastTile(view.forecast),
    createScoreTile(view.scores),
    ...(hasCapability("alerts") ? [["Open alerts", stream?.alerts ?? 0, "see Alerts below"]] : []),
    createRateTile(stream),
    createLagTile(stream),
  ]);
}
