// Charts with one labelled row per category. They are HTML grids, so the browser wraps long labels.

const MAX_STACKED_LABEL_WIDTH = 480; // up to this width of the chart, a label is above its marks

const toPercent = (fraction) => `${100 * fraction}%`;

// Returns a horizontal axis whose `scale` maps to fractions of its width.
function createHorizontalAxis(scale, ticks, title) {
  const labels = ticks.map(({ value, label }) => {
    const tick = createElement("span", { className: "tick" }, label);
    tick.style.left = toPercent(scale(value));
    return tick;
  });
  return createDiv("x-axis", createDiv("ticks", ...labels), createDiv("axis-title", title));
}

// Returns an element that spans from `start` to `end` on `scale`.
function createSpan(className, scale, start, end = start) {
  const span = createDiv(className);
  span.style.left = toPercent(scale(Math.min(start, end)));
  span.style.width = toPercent(Math.abs(scale(end) - scale(start)));
  return span;
}

// Each of `rows` is {label, tracks}, and a track is {name, colour, text, createMarks(scale)}.
function createRowChart(view, rows, { values, title, isPercent, reference }) {
  const tickCount = view.width > 700 ? 5 : 3;
  const scale = createLinearScale([reference, ...values], tickCount);
  const ticks = createNumberTicks(scale, tickCount, isPercent);
  function createTrack({ name, colour, text, createMarks }) {
    const gridLines = ticks.map(({ value }) => createSpan("grid-line", scale, value));
    const referenceLines = isMissing(reference) ? [] : [createSpan("reference", scale, reference)];
    const track = createDiv("track", ...gridLines, ...referenceLines, ...createMarks(scale));
    Object.assign(track.dataset, { name });
    track.style.color = colour;
    track.title = `${name}: ${text}`;
    return [track, createDiv("value", createElement("span", { className: "visually-hidden" }, `${name} `), text)];
  }
  const rowElements = rows.map(({ label, tracks }) => {
    const row = createDiv("row", createDiv("label", label), ...tracks.flatMap(createTrack));
    row.style.setProperty("--track-count", tracks.length);
    return row;
  });
  const className = view.width > MAX_STACKED_LABEL_WIDTH ? "rows" : "rows narrow";
  const properties = { className, role: "group", ariaRoleDescription: "chart", ariaLabel: view.label };
  return createElement("div", properties, ...rowElements, createHorizontalAxis(scale, ticks, title));
}

// `series` is a list of [name, values, colour], with one value per element of `names`. The colour is optional.
function renderBars({ names, series, x, percent, empty }, view) {
  if (!names.length) return [createPlaceholder(empty ?? "No data.")];
  const legend = series.map(([name, , colour]) => ({ name, colour: colour ?? getModelColour(name), mark: "bars" }));
  const rows = names.map((label, index) => ({
    label,
    tracks: series.map(([, values], seriesIndex) => ({
      ...legend[seriesIndex],
      text: getValueFormat(percent)(values[index]),
      createMarks: (scale) => (isMissing(values[index]) ? [] : [createSpan("bar", scale, 0, values[index])]),
    })),
  }));
  const seriesNames = series.map(([name]) => name);
  const values = [0, ...series.flatMap(([, seriesValues]) => seriesValues)];
  const listRows = () => names.map((name, index) => [name, ...series.map(([, column]) => column[index])]);
  return [
    ...(series.length > 1 ? [createLegend(legend)] : []),
    createRowChart(view, rows, { values, title: x ?? seriesNames.join(", "), isPercent: percent }),
    createDataTable(view, ["name", ...seriesNames], listRows),
  ];
}

const drawBars = defineChart(renderBars);

const drawObservedExpected = defineChart(({ rows, x = "Links", empty }, view) => {
  const series = [["observed", ACTUAL_COLOUR], ["expected", "var(--series-0)"]]
    .map(([name, colour]) => [name, rows.map((row) => row[name]), colour]);
  return renderBars({ names: rows.map(({ name }) => name), series, x, empty }, view);
});

// Each of `rows` is [name, value, lower, upper]. `reference` is the position of an optional dashed line.
const drawIntervals = defineChart(({ x, rows, reference, empty }, view) => {
  if (!rows.length) return [createPlaceholder(empty ?? "No data.")];
  const chartRows = rows.map(([name, value, low, high]) => {
    const hasBounds = hasInterval({ low, high });
    const text = formatNumber(value) + (hasBounds ? `\n${formatNumber(low)} to ${formatNumber(high)}` : "");
    const createMarks = (scale) => [
      ...(hasBounds ? [createSpan("interval", scale, low, high)] : []),
      ...(isMissing(value) ? [] : [createSpan("estimate", scale, value)]),
    ];
    return { label: name, tracks: [{ name, colour: getModelColour(name), text, createMarks }] };
  });
  const values = rows.flatMap(([, ...numbers]) => numbers);
  return [
    createRowChart(view, chartRows, { values, title: x, reference }),
    createDataTable(view, ["name", x, "lower", "upper"], () => rows),
  ];
});
