// Series over time, with gaps and excluded periods.

const MIN_ZOOM_POINTS = 4;
const TIME_SERIES_INSTRUCTIONS = "Left and right arrows read values. + and − zoom, and 0 resets.";
const VISIBLE_BOUND_FRACTION = 0.98;
const EXCLUSION_LEGEND = { name: "excluded", colour: "var(--excluded)", mark: "bars" };

const isPeriodSeries = ({ mark }) => mark === "bars" || mark === "step";
const getMinSpacing = (times, fallback) => d3.min(d3.pairs(times), ([a, b]) => b - a) ?? fallback;

// Returns the points of `series`. Without `end`, each bar or step is as long as the shortest one.
function listPoints({ time, end, step, values, low, high, radii, mark }, toSeconds) {
  const starts = [];
  for (const start of time) starts.push(toSeconds(start, starts.at(-1)));
  const defaultDuration = isPeriodSeries({ mark }) ? getMinSpacing(starts, 1) : Infinity;
  return starts.map((x, index) => {
    const windowEnd = Math.max(end ? toSeconds(end[index], x) : x + defaultDuration, x + (step ?? 0));
    // A point lasts until the next one starts if windows overlap, or if `step` separates them.
    const nextStart = starts[index + 1] ?? Infinity;
    const pointEnd = nextStart <= Math.max(windowEnd, x + 1.5 * (step ?? 0)) ? nextStart : windowEnd;
    return { x, end: pointEnd, value: values[index], low: low?.[index], high: high?.[index], radius: radii?.[index] };
  });
}

const hasGap = (previous, point) => point.x - previous.end > 1e-4;

// Adds a zero for the first and last window of each gap, and for the windows around an exclusion in it.
function fillGapsWithZeros(points, exclusions) {
  return points.flatMap((point, index) => {
    const next = points[index + 1];
    if (!next || !hasGap(point, next)) return [point];
    const duration = point.end - point.x;
    const lastStart = Math.max(point.end, next.x - duration);
    const starts = [point.end, lastStart, ...exclusions.flatMap(({ start, end }) => [start - duration, end])]
      .filter((x) => x >= point.end && x <= lastStart);
    const bound = hasInterval(point) ? 0 : null;
    const zeros = d3.sort(new Set(starts)).map((x) => ({ x, end: x + duration, value: 0, low: bound, high: bound }));
    return [point, ...zeros];
  });
}

// Splits `points` at missing values and exclusions, and at gaps if `breaksAtGaps`.
function splitIntoRuns(points, exclusions, breaksAtGaps) {
  const runs = [];
  let previous = null;
  for (const point of points) {
    if (isMissing(point.value) || exclusions.some(({ start, end }) => start <= point.x && point.x < end)) {
      previous = null;
      continue;
    }
    const isConnected = previous && !(breaksAtGaps && hasGap(previous, point))
      && !exclusions.some(({ start, end }) => previous.end <= start && end <= point.x);
    if (isConnected) runs.at(-1).push(point);
    else runs.push([point]);
    previous = point;
  }
  return runs;
}

function prepareSeries(series, exclusions, toSeconds) {
  const points = listPoints(series, toSeconds);
  const fillsGaps = series.gaps === "zero";
  const runs = splitIntoRuns(fillsGaps ? fillGapsWithZeros(points, exclusions) : points, exclusions, !fillsGaps);
  return {
    ...series,
    runs,
    colour: series.colour ?? (series.hidden ? null : getModelColour(series.colour_key ?? series.name)),
    bandName: points.some(hasInterval) ? (series.band_name ?? "80% interval") : null,
    pointsByTime: new Map(runs.flat().map((point) => [point.x, point])),
  };
}

// Returns the table columns of `series`, each as {name, getValue(time)}.
function listColumns({ name, bandName, pointsByTime }) {
  const fields = [[name, "value"], ...(bandName ? [[`${bandName} low`, "low"], [`${bandName} high`, "high"]] : [])];
  return fields.map(([columnName, field]) => ({ name: columnName, getValue: (time) => pointsByTime.get(time)?.[field] }));
}

function createExclusionMark({ start, end, label }, { x, y }) {
  const [left, right] = [start, end].map((time) => x(clamp(time, ...x.domain())));
  const [bottom, top] = y.range();
  const rectangle = createSvgElement("rect", { x: left, y: top, width: right - left, height: bottom - top });
  const mark = createSvgElement("g", { class: "excluded" }, createSvgElement("title", {}, label), rectangle);
  // The legend and the tooltip name a period that has no room for its label.
  const isVertical = measureText(label) + 8 > right - left;
  const transform = isVertical
    ? `translate(${(left + right) / 2 + 4},${(top + bottom) / 2}) rotate(-90)`
    : `translate(${(left + right) / 2},${top + 14})`;
  if (right - left >= 14) mark.append(createSvgElement("text", { transform }, label));
  return mark;
}

// Returns the [start, end] of the time axis, which has a positive length.
function getTimeExtent(series, times) {
  const periodEnds = series.filter(isPeriodSeries).map(({ runs }) => runs.at(-1)?.at(-1).end);
  const end = d3.max([times.at(-1), ...periodEnds]);
  return [times[0], end > times[0] ? end : end + 60];
}

// A few extreme upper bounds, which an untrained model gives, may leave the axis rather than flatten every line.
function createValueScale(series, [start, end], minTop) {
  const points = series.flatMap(({ runs }) => runs.flat()).filter(({ x }) => x >= start && x <= end);
  const highs = d3.sort(points.filter(hasInterval).map(({ high }) => high));
  const top = highs[Math.ceil(VISIBLE_BOUND_FRACTION * (highs.length - 1))];
  return createLinearScale([0, minTop, top, ...points.flatMap(({ value, low }) => [value, low])], Y_TICK_COUNT);
}

// Returns a function from a time to its tooltip: the values at that time, or the exclusion that starts then.
function createTimeDescriber(columns, exclusions, formatSeconds, formatValue) {
  return (time) => {
    const rows = columns.filter(({ getValue }) => !isMissing(getValue(time)))
      .map(({ name, getValue }) => [name, formatValue(getValue(time))]);
    if (rows.length) return { title: formatSeconds(time), rows };
    const { label, end } = exclusions.find(({ start }) => start === time) ?? {};
    return label && { title: label, rows: [["from", formatSeconds(time)], ["to", formatSeconds(end)]] };
  };
}

function renderTimeSeries(data, view) {
  const { title, toSeconds, formatSeconds, createTicks } = createTimeFormat(view.timeStyle);
  const exclusions = (data.excluded ?? [])
    .map(([start, end, label]) => ({ start: toSeconds(start), end: toSeconds(end), label: label || "excluded" }));
  const allSeries = data.series.map((series) => prepareSeries({ step: data.step, ...series }, exclusions, toSeconds));
  const drawnSeries = allSeries.filter(({ hidden }) => !hidden);
  const times = d3.sort(new Set(drawnSeries.flatMap(({ pointsByTime }) => [...pointsByTime.keys()])));
  if (!times.length) return [createPlaceholder(data.empty ?? "No data.")];

  const zoom = createZoom(view, getTimeExtent(drawnSeries, times), MIN_ZOOM_POINTS * getMinSpacing(times, Infinity));
  const { domain } = zoom;
  const frame = createFrame(
    view,
    { scale: d3.scaleLinear().domain(domain), title, createTicks: (count) => createTicks(domain, count) },
    { scale: createValueScale(drawnSeries, domain, data.y_max), title: data.y, isPercent: data.percent },
  );
  const visibleExclusions = exclusions.filter(({ start, end }) => end > domain[0] && start < domain[1]);
  frame.marks.append(
    ...visibleExclusions.map((exclusion) => createExclusionMark(exclusion, frame)),
    ...drawnSeries.map((series) => createSeriesMarks(series, frame)),
  );

  const columns = allSeries.flatMap(listColumns);
  const formatValue = getValueFormat(data.percent);
  const describeTime = createTimeDescriber(columns, exclusions, formatSeconds, formatValue);
  const cursorTimes = d3.sort(new Set([...times, ...exclusions.map(({ start }) => start)]))
    .filter((time) => time >= times[0] && time <= times.at(-1));
  const area = createCursorArea(view, frame.picture, createTimeCursor(view, frame, zoom, cursorTimes, describeTime));
  attachZoom(zoom, area, frame);

  const legend = createSeriesLegend(visibleExclusions.length ? [...drawnSeries, EXCLUSION_LEGEND] : drawnSeries);
  const listRows = () => times.map((time) => [
    formatSeconds(time),
    ...columns.map(({ getValue }) => (data.percent ? formatValue(getValue(time)) : getValue(time))),
  ]);
  return [
    createDiv("toolbar", legend, createZoomButtons(zoom)),
    area,
    createDataTable(view, [title, ...columns.map(({ name }) => name)], listRows),
  ];
}

function createTimeCursor(view, { picture, marks, x, y }, { domain: [start, end], setDomain }, times, describeTime) {
  const [y1, y2] = y.range();
  const rule = marks.appendChild(createSvgElement("line", { class: "cursor", y1, y2 }));
  const isVisible = (time) => time >= start && time <= end;
  return {
    instructions: TIME_SERIES_INSTRUCTIONS,
    findItem: (event) => times[d3.bisectCenter(times, x.invert(d3.pointer(event, picture)[0]))],
    moveItem(time, key) {
      const index = moveIndex(times.indexOf(time), key, times.length);
      if (index === undefined) return undefined;
      const isFirstMove = time === undefined && key.startsWith("Arrow");
      const nextTime = isFirstMove ? (times.find(isVisible) ?? times[index]) : times[index];
      view.state.item = nextTime;
      if (!isVisible(nextTime)) setDomain([nextTime - (end - start) / 2, nextTime + (end - start) / 2]);
      return nextTime;
    },
    showItem(time) {
      const description = isVisible(time) && describeTime(time);
      rule.style.display = description ? "" : "none";
      if (!description) return null;
      d3.select(rule).attr("x1", x(time)).attr("x2", x(time));
      return { anchor: rule, ...description };
    },
  };
}

const drawTimeSeries = defineChart(renderTimeSeries);
