// The global names. `get_chart_script` in html.py joins the files of this directory in one function scope.

// Each draw function takes (target, data, onSelect), and replaces the content of `target`.
const charts = {
  tiles: drawTiles,
  table: drawTable,
  text: drawText,
  paragraph: drawParagraph,
  timeSeries: drawTimeSeries,
  totals: drawTotals,
  fScores: drawFScores,
  weights: drawWeights,
  pairHistory: drawPairHistory,
  horizon: drawHorizon,
  bars: drawBars,
  observedExpected: drawObservedExpected,
  intervals: drawIntervals,
  curves: drawCurves,
  matrix: drawMatrix,
  network: drawNetwork,
};

Object.assign(globalThis, {
  charts, showPlaceholder, createElement, createDefinitions, isolateName, setModels, getRollingWindowCount,
  formatNumber, sum, setTimeStyle, formatTime, formatPeriod, formatDuration, getZoneName,
});
