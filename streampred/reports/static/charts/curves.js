// Curves over a numeric x axis, such as precision against recall.

function createCurveSeries([name, xs, ys], options) {
  const points = xs.map((x, index) => ({ x, value: ys[index] }));
  return { name, runs: splitIntoRuns(points, [], false), ...options };
}

// `reference` is an optional dashed line, such as the curve of a random classifier.
const drawCurves = defineChart(({ x: xTitle, y: yTitle, curves, reference, markers, empty }, view) => {
  const series = curves.map((curve) => createCurveSeries(curve, { colour: getModelColour(curve[0]), markers }));
  const listCurvePoints = ({ name, runs }) => runs.flat().map((point) => ({ name, ...point }));
  const points = series.flatMap(listCurvePoints);
  if (!points.length) return [createPlaceholder(empty ?? "Not available for this result.")];
  if (reference) series.push(createCurveSeries(reference, { colour: ACTUAL_COLOUR, dashed: true }));

  const allPoints = series.flatMap(listCurvePoints);
  const xScale = createLinearScale(allPoints.map(({ x }) => x));
  const hasIntegerXs = allPoints.every(({ x }) => Number.isInteger(x)) && !reference;
  const xSpan = xScale.domain()[1] - xScale.domain()[0];
  const createTicks = (count) => createNumberTicks(xScale, hasIntegerXs ? Math.min(count, xSpan) : count);
  const yScale = createLinearScale([0, ...allPoints.map(({ value }) => value)], Y_TICK_COUNT);
  const frame = createFrame(view, { scale: xScale, title: xTitle, createTicks }, { scale: yScale, title: yTitle });
  const { picture, marks, x, y } = frame;
  const ring = createSvgElement("circle", { class: "cursor", r: 5 });
  marks.append(...series.map((curve) => createSeriesMarks(curve, frame)), ring);

  const area = createCursorArea(view, picture, {
    instructions: "Left and right arrows read values.",
    findItem(event) {
      const [left, top] = d3.pointer(event, picture);
      return d3.minIndex(points, (point) => Math.hypot(x(point.x) - left, y(point.value) - top));
    },
    moveItem: (index, key) => moveIndex(index ?? -1, key, points.length),
    showItem(index) {
      const point = points[index];
      ring.style.display = point ? "" : "none";
      if (!point) return null;
      d3.select(ring).attr("cx", x(point.x)).attr("cy", y(point.value));
      const rows = [[xTitle, formatNumber(point.x)], [yTitle, formatNumber(point.value)]];
      return { anchor: ring, title: point.name, rows };
    },
  });
  const listRows = () => points.map((point) => [point.name, point.x, point.value]);
  return [createSeriesLegend(series), area, createDataTable(view, ["curve", xTitle, yTitle], listRows)];
});
