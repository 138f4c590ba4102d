// The axes and marks of charts with an x and a y axis.

const FRAME_HEIGHT = 270;
const Y_TICK_COUNT = 5;
const MIN_X_TICK_COUNT = 3;
const X_TICK_SPACING = 95;
const COORDINATE_DIGITS = 6; // resolves a second on an axis of several years

// Round intervals can give far fewer ticks than requested, so the request grows until there are enough.
function createXTicks({ createTicks }, length) {
  const count = Math.max(MIN_X_TICK_COUNT, Math.floor(length / X_TICK_SPACING));
  const candidates = [count, 1.5 * count, 2.5 * count].map(createTicks);
  return candidates.find((ticks) => ticks.length >= MIN_X_TICK_COUNT) ?? candidates.at(-1);
}

// Returns {picture, x, y, marks}: the scales map to pixels, and `marks` is clipped to the axes.
// `xAxis` is {scale, title, createTicks(count)}, and `yAxis` is {scale, title, isPercent}.
function createFrame({ width, label }, xAxis, yAxis) {
  const yTicks = createNumberTicks(yAxis.scale, Y_TICK_COUNT, yAxis.isPercent);
  const left = Math.ceil(d3.max(yTicks, (tick) => measureText(tick.label))) + 10;
  const [top, right] = [26, width - 14];
  const xTicks = createXTicks(xAxis, right - left);
  const bottom = FRAME_HEIGHT - (xTicks.some(({ detail }) => detail) ? 54 : 40);
  const x = xAxis.scale.range([left, right]);
  const y = yAxis.scale.range([bottom, top]);

  function createXTick({ value, label: text, detail }) {
    const createLabel = (line, offset) => {
      const halfWidth = measureText(line) / 2;
      return createSvgElement("text", { x: clamp(x(value), halfWidth, width - halfWidth), y: bottom + offset }, line);
    };
    const gridLine = createSvgElement("line", { x1: x(value), x2: x(value), y1: top, y2: bottom + 4 });
    const labels = [createLabel(text, 17), ...(detail ? [createLabel(detail, 31)] : [])];
    return createSvgElement("g", { class: "tick", "data-value": value }, gridLine, ...labels);
  }

  function createYTick({ value, label: text }) {
    const gridLine = createSvgElement("line", { x1: left, x2: right, y1: y(value), y2: y(value) });
    const tickLabel = createSvgElement("text", { x: left - 6, y: y(value) + 4 }, text);
    return createSvgElement("g", { class: "tick" }, gridLine, tickLabel);
  }

  function createTitle(text, attributes) {
    const fit = measureText(text) > width ? { textLength: width, lengthAdjust: "spacingAndGlyphs" } : {};
    return createSvgElement("text", { class: "axis-title", ...attributes, ...fit }, text);
  }

  const box = { x: left - 5, y: top - 6, width: right - left + 10, height: bottom - top + 12 };
  const marks = createSvgElement("svg", { ...box, viewBox: Object.values(box).join(" ") });
  const picture = createPicture(label, width, FRAME_HEIGHT);
  const xTitle = createTitle(xAxis.title, { x: width / 2, y: FRAME_HEIGHT - 5 });
  const yTitle = createTitle(yAxis.title, { x: 0, y: 12 });
  picture.append(
    createSvgElement("g", { class: "x-axis" }, ...removeOverlaps(xTicks, x).map(createXTick), xTitle),
    createSvgElement("g", { class: "y-axis" }, ...yTicks.map(createYTick), yTitle),
    marks,
  );
  return { picture, x, y, marks };
}

// Returns `ticks` without those whose text would touch that of the previous one. Details move to the next tick.
function removeOverlaps(ticks, x) {
  const visibleTicks = [];
  let pendingDetail = "";
  for (const tick of ticks) {
    const detail = tick.detail || pendingDetail;
    const previous = visibleTicks.at(-1);
    const collides = (a, b) => a && b && x(tick.value) - x(previous.value) < (measureText(a) + measureText(b)) / 2 + 8;
    const isHidden = previous && (collides(tick.label, previous.label) || collides(detail, previous.detail));
    pendingDetail = isHidden ? detail : "";
    if (!isHidden) visibleTicks.push({ ...tick, detail });
  }
  return visibleTicks;
}

const createPath = (className, d) => createSvgElement("path", { class: className, d: d ?? "" });

// A series is {name, colour, mark, dashed, markers, bandName, runs}. A run is a list of connected points, and a
// point is {x, value} with optional `end`, `low`, `high` and `radius`.
function createSeriesMarks({ name, colour, mark = "line", dashed, markers, bandName, runs }, { x, y }) {
  const createCircle = (point) =>
    createSvgElement("circle", { cx: x(point.x), cy: y(point.value), r: point.radius ?? 3 });
  const createLine = d3.line((point) => x(point.x), (point) => y(point.value)).digits(COORDINATE_DIGITS);
  const expandSteps = (run) => run.flatMap((point) => [point, { ...point, x: point.end }]);
  const lines = mark === "step" ? runs.map(expandSteps) : runs;
  const attributes = { class: "series", "data-name": name, "data-mark": mark, style: `color: ${colour}` };
  const group = createSvgElement("g", attributes);
  if (bandName) {
    const createBand = d3.area((point) => x(point.x), (point) => y(point.low), (point) => y(point.high))
      .defined(hasInterval).digits(COORDINATE_DIGITS);
    group.append(createPath("band", lines.map(createBand).join("")));
    group.lastChild.dataset.name = bandName;
  }
  if (mark === "points") {
    for (const point of runs.flat()) group.append(createCircle(point));
  } else if (mark === "bars") {
    const createBar = ({ x: start, end, value }) =>
      `M${x(start)},${y(value)}H${x(start + 0.9 * (end - start))}V${y(0)}H${x(start)}Z`;
    group.append(createPath("bars", runs.flat().map(createBar).join("")));
  } else {
    group.append(createPath(dashed ? "line dashed" : "line", lines.map(createLine).join("")));
    // A line of one point has no length.
    for (const point of lines.filter((line) => markers || line.length === 1).flat()) group.append(createCircle(point));
  }
  return group;
}

const hasInterval = ({ low, high }) => !isMissing(low) && !isMissing(high);

function createSeriesLegend(series) {
  return createLegend(series.flatMap(({ name, colour, mark, dashed, bandName }) => [
    { name, colour, mark: ["points", "bars"].includes(mark) ? mark : dashed ? "dashed" : "line" },
    ...(bandName ? [{ name: bandName, colour, mark: "band" }] : []),
  ]));
}
