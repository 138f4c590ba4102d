// The time series of forecasts and their scores. Each one converts its data for `renderTimeSeries`.

const NOT_SCORED = "No window has been scored yet.";
const LINKS_TITLE = "Links per window";
const MAX_WEIGHT_LINES = 9;

// `convert(data, view)` returns defaults for the fields of `data`, and the `series`.
const defineTimeSeries = (convert) =>
  defineChart((data, view) => renderTimeSeries({ ...convert(data, view), ...data }, view));

const getForecastColour = (model) => (isMissing(model) ? "var(--series-0)" : getModelColour(model));

const drawTotals = defineTimeSeries(({ start, end, appeared, total, predicted, low, high, model }) => {
  const windows = { time: start, end, gaps: "zero" };
  const colour = getForecastColour(model);
  const series = [
    { ...windows, name: "actual", values: appeared, colour: ACTUAL_COLOUR },
    { ...windows, name: "forecast total", values: total, low, high, colour },
  ];
  if (predicted?.some((value, index) => Math.abs(value - total[index]) > 0.005 * total[index] + 0.001)) {
    series.push({ ...windows, name: "predicted on listed pairs", values: predicted, colour, dashed: true });
  }
  return { y: LINKS_TITLE, empty: NOT_SCORED, series };
});

const getRollingWindowCount = (appeared) => Math.max(12, Math.round(appeared.filter(Boolean).length / 12));

// Returns the F-score at each window, pooled over the last non-empty windows and any empty ones between them.
// A window with neither predicted nor actual links has none.
function computeRollingFScores({ tp, predicted, appeared }) {
  const span = getRollingWindowCount(appeared);
  const totals = { tp: 0, links: 0, nonEmptyCount: 0 };
  function accumulateWindow(index, sign) {
    totals.tp += sign * tp[index];
    totals.links += sign * (predicted[index] + appeared[index]);
    totals.nonEmptyCount += sign * (appeared[index] > 0);
  }
  let firstIndex = 0;
  return tp.map((_, index) => {
    accumulateWindow(index, 1);
    while (totals.nonEmptyCount > span) accumulateWindow(firstIndex++, -1);
    const isDefined = totals.nonEmptyCount > 0 && predicted[index] + appeared[index] > 0;
    return isDefined ? Math.max(0, (2 * totals.tp) / totals.links) : null;
  });
}

// A point's area grows with the window's links, so that a busy window with a low score stands out.
function createWindowScoreSeries(name, { start, end, tp, predicted, appeared }, pointName = "each window") {
  const linkCounts = appeared.map((count, index) => count + predicted[index]);
  const getRadius = d3.scaleSqrt([0, d3.max(linkCounts)], [1, start.length > 1000 ? 3.5 : 6]);
  return {
    name: `${name}, ${pointName}`, colour_key: name, mark: "points", time: start, end, radii: linkCounts.map(getRadius),
    values: linkCounts.map((count, index) => (count ? (2 * tp[index]) / count : null)),
  };
}

const drawFScores = defineTimeSeries((data) => {
  const models = data.models ?? data;
  const [[firstName, firstScores]] = models;
  const lines = models.map(([name, scores]) => (
    { name, time: scores.start, end: scores.end, values: computeRollingFScores(scores) }
  ));
  const linkCounts = { name: "actual links", time: firstScores.start, values: firstScores.appeared, hidden: true };
  const points = createWindowScoreSeries(firstName, firstScores, data.point_name);
  const series = [points, ...lines, linkCounts];
  return { y: "F-score (0 to 1)", y_max: 1, step: firstScores.step, empty: NOT_SCORED, series };
});

const drawWeights = defineTimeSeries(({ time, weights }, { state }) => {
  const rankedNames = d3.sort(Object.keys(weights), (name) => -sum(weights[name]));
  const [names, otherNames] = [rankedNames.slice(0, MAX_WEIGHT_LINES), rankedNames.slice(MAX_WEIGHT_LINES)];
  state.paletteIndices = assignPaletteIndices(names, state.paletteIndices);
  const series = [...state.paletteIndices].map(([name, index]) => (
    { name, time, values: weights[name], colour: getPaletteColour(index) }
  ));
  if (otherNames.length) {
    const values = time.map((_, index) => sum(otherNames.map((name) => weights[name][index])));
    series.push({ name: "other", time, values, colour: NEUTRAL_COLOUR, dashed: true });
  }
  const empty = "The model has no weights, or has not been trained yet.";
  return { y: "Share of the total weight (%)", percent: true, empty, series };
});

const createActualBars = ({ start, end, appeared }) =>
  ({ name: "actual", mark: "bars", time: start, end, values: appeared, colour: "var(--actual-bar)" });

const drawPairHistory = defineTimeSeries((history) => {
  const { start, end, predicted, model } = history;
  const colour = getForecastColour(model);
  const steps = { name: "predicted", mark: "step", time: start, end, values: predicted, colour };
  return { y: LINKS_TITLE, empty: NOT_SCORED, series: [createActualBars(history), steps] };
});

const drawHorizon = defineTimeSeries(({ start, end, total, low, high, model, band_name, history }) => {
  const style = { mark: "step", colour: getForecastColour(model), band_name };
  const forecast = { name: "forecast total", time: start, end, values: total, low, high, ...style };
  const series = history?.start.length ? [createActualBars(history), forecast] : [forecast];
  return { y: LINKS_TITLE, empty: "There is no forecast yet.", series };
});
