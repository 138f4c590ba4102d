// Reads a chart from its rendered marks. Each reader runs in one task, so a live redraw cannot interleave.
(chart, readerName) => {
  const findAll = (selector, parent = chart) => [...parent.querySelectorAll(selector)];
  const getNumber = (element, attribute) => Number(element.getAttribute(attribute));
  const getColour = (element) => getComputedStyle(element).color;

  function parseLabel({ textContent }) {
    return parseFloat(textContent.replace("−", "-").replaceAll(",", "")) / (textContent.endsWith("%") ? 100 : 1);
  }

  // Returns the linear function through the first and the last of `ticks`, each [position, value].
  function fitAxis(ticks) {
    const [[x0, y0], [x1, y1]] = [ticks[0], ticks.at(-1)];
    return (position) => y0 + ((position - x0) * (y1 - y0)) / (x1 - x0);
  }

  // The label of a time tick is partial, so its time is in an attribute. `timeTicks` returns both.
  function fitFrame() {
    const isTimeAxis = Boolean(chart.querySelector(".zoom"));
    const fitTicks = (axis, getValue) => fitAxis(findAll(`.${axis}-axis .tick`)
      .map((tick) => [getNumber(tick.querySelector("line"), `${axis}1`), getValue(tick)]));
    const toX = fitTicks("x", isTimeAxis ? (tick) => Number(tick.dataset.value) : parseLabel);
    return [isTimeAxis ? (position) => Math.round(toX(position)) : toX, fitTicks("y", parseLabel)];
  }

  function parsePath(path, [toX, toY]) {
    return path.getAttribute("d").split("M").slice(1).map((subpath) => subpath.split("L").map((vertex) => {
      const [x, y] = vertex.split(",").map(parseFloat);
      return [toX(x), toY(y)];
    }));
  }

  function readSegments() {
    const [toX, toY] = fitFrame();
    return Object.fromEntries(findAll(".series").flatMap((series) => {
      const { name, mark } = series.dataset;
      if (mark === "points") {
        const readCircle = (circle) => [toX(getNumber(circle, "cx")), toY(getNumber(circle, "cy"))];
        return [[name, [findAll("circle", series).map(readCircle)]]];
      }
      const dropStepEnds = (vertices) => vertices.filter((_, index) => mark !== "step" || index % 2 === 0);
      const entries = [[name, parsePath(series.querySelector(".line, .bars"), [toX, toY]).map(dropStepEnds)]];
      for (const band of findAll(".band", series)) {
        const outlines = parsePath(band, [toX, toY]);
        const readEdge = (outline) => dropStepEnds(outline.slice(0, outline.length / 2));
        entries.push([`${band.dataset.name} high`, outlines.map(readEdge)]);
        entries.push([`${band.dataset.name} low`, outlines.map((outline) => readEdge(outline.toReversed()))]);
      }
      return entries;
    }));
  }

  function fitHtmlAxis(transform = (value) => value) {
    return fitAxis(findAll(".ticks .tick").map((tick) => {
      const { left, right } = tick.getBoundingClientRect();
      return [(left + right) / 2, transform(parseLabel(tick))];
    }));
  }

  // Returns [label, readRow(row, readSpan)] for each row. `readSpan` gives the values at both ends of a mark.
  function readRows(readRow) {
    const toValue = fitHtmlAxis();
    function readSpan(mark) {
      const bounds = mark?.getBoundingClientRect();
      return bounds ? [toValue(bounds.left), toValue(bounds.right)] : [null, null];
    }
    return findAll(".row").map((row) => [row.querySelector(".label").innerText, readRow(row, readSpan)]);
  }

  function readBar(track, readSpan) {
    const [start, end] = readSpan(track.querySelector(".bar"));
    return [track.dataset.name, Math.abs(start) > Math.abs(end) ? start : end];
  }

  // Matches each cell's colour with a position on the legend's ramp, and reads the legend's axis there.
  function readMatrix() {
    function parseColour(text) {
      return text.match(/[\d.]+/g).slice(0, 3).map((channel) => channel / (text.startsWith("rgb") ? 255 : 1));
    }
    const ramp = chart.querySelector(".ramp");
    const { left, width } = ramp.getBoundingClientRect();
    const stops = getComputedStyle(ramp).backgroundImage.match(/(color|rgb)\([^)]*\)/g).map(parseColour);
    const isSigned = stops.length === 3;
    const toValue = fitHtmlAxis(isSigned ? undefined : Math.sqrt);
    function readCell(cell) {
      if (cell.matches(".missing")) return null;
      const colour = parseColour(getComputedStyle(cell).backgroundColor);
      const [{ position }] = stops.slice(1).map((end, index) => {
        const start = stops[index];
        const fraction = Math.min(1, Math.max(0, (colour[1] - start[1]) / (end[1] - start[1])));
        const errors = colour.map((value, channel) =>
          value - start[channel] - fraction * (end[channel] - start[channel]));
        return { position: (index + fraction) / (stops.length - 1), error: Math.hypot(...errors) };
      }).sort((a, b) => a.error - b.error);
      return toValue(left + position * width) ** (isSigned ? 1 : 2);
    }
    const readNames = (selector) => findAll(selector).map(({ textContent }) => textContent);
    const resolveFootnote = (label) =>
      readNames(".row-footnote").find((text) => text.startsWith(`${label} `))?.slice(label.length + 1) ?? label;
    let [rows, columns] = [readNames(".row-label").map(resolveFootnote), readNames(".column-label")];
    if (columns[0] === "#1") {
      const columnKey = readNames(".column-key span");
      const removeNumber = (name) => name.replace(/ #\d+$/, "");
      columns = (columnKey.length ? columnKey : rows).map(removeNumber);
      if (!columnKey.length) rows = columns;
    }
    return findAll(".cell").map((cell, index) =>
      [rows[Math.floor(index / columns.length)], columns[index % columns.length], readCell(cell)]);
  }

  const readLegend = () =>
    findAll(".legend li").map((entry) => [entry.innerText, getColour(entry.querySelector("path"))]);

  function readNetwork() {
    const nodes = findAll(".node");
    const findGroup = (node) => readLegend().find(([, colour]) => colour === getColour(node))?.[0];
    function findEndpoint(edge, index) {
      const translation = `translate(${edge.getAttribute(`x${index}`)},${edge.getAttribute(`y${index}`)})`;
      return nodes.find((node) => node.getAttribute("transform") === translation).dataset.label;
    }
    const isDashed = (edge) => getComputedStyle(edge).strokeDasharray !== "none";
    return {
      nodes: nodes.map((node) => [node.dataset.label, findGroup(node)]),
      links: findAll(".edge").map((edge) => [findEndpoint(edge, 1), findEndpoint(edge, 2), isDashed(edge)]),
    };
  }

  function readExclusion(mark) {
    const [[toX], rectangle] = [fitFrame(), mark.querySelector("rect")];
    const left = getNumber(rectangle, "x");
    return [toX(left), toX(left + getNumber(rectangle, "width")), mark.querySelector("title").textContent];
  }

  const joinText = (elements) => elements.map(({ textContent }) => textContent).join(" ");
  const readers = {
    segments: readSegments,
    matrix: readMatrix,
    network: readNetwork,
    excluded: () => findAll(".excluded").map(readExclusion),
    timeTicks: () =>
      findAll(".x-axis .tick").map((tick) => [Number(tick.dataset.value), joinText(findAll("text", tick))]),
    colours: () => findAll(".series, .track").map((mark) => [mark.dataset.name, getColour(mark)]),
    bars: () => readRows((row, readSpan) =>
      Object.fromEntries(findAll(".track", row).map((track) => readBar(track, readSpan)))),
    intervals: () => readRows((row, readSpan) =>
      [readSpan(row.querySelector(".estimate"))[0], ...readSpan(row.querySelector(".interval"))]),
    table: () => findAll("tbody tr").map((row) => [...row.cells].map((cell, index) =>
      [row.closest("table").tHead.rows[0].cells[index].textContent, cell.textContent])),
  };
  return readers[readerName]();
}
