// A heat map with a colour scale. Names are never cut: columns are numbered if their names do not fit.

const MAX_COLUMN_LABEL_WIDTH = 130;
const MIN_LABELLED_CELL_WIDTH = 12;
const MIN_ROW_LINE_COUNT = 2;
const MAX_TOTAL_LINE_COUNT = 30;

// `intensity` is between -1 and 1.
function getCellColour(intensity) {
  const colour = intensity < 0 ? "var(--scale-negative)" : "var(--scale-positive)";
  return `color-mix(in srgb, ${colour} ${toPercent(Math.abs(intensity))}, var(--scale-zero))`;
}

// `scale` maps values to intensities.
function createColourLegend(scale, title) {
  const position = scale.copy().range([0, 1]);
  const ramp = createDiv("ramp");
  const intensities = scale.range()[0] < 0 ? [-1, 0, 1] : [0, 1];
  ramp.style.background = `linear-gradient(to right in srgb, ${intensities.map(getCellColour)})`;
  const ticks = removeOverlaps(createNumberTicks(scale, 4), (value) => 220 * position(value));
  return createDiv("colour-legend", ramp, createHorizontalAxis(position, ticks, title));
}

const measureRowLabels = (labels, width) => Math.min(0.36 * width, d3.max(labels, measureText) + 8);

// Returns {rowLabels, columnLabels, isNumbered}.
function createMatrixLabels(nodes, columns, width) {
  const cellWidth = (width - measureRowLabels(nodes, width)) / columns.length;
  if (cellWidth >= MIN_LABELLED_CELL_WIDTH && d3.max(columns, measureText) <= MAX_COLUMN_LABEL_WIDTH) {
    return { rowLabels: nodes, columnLabels: columns, isNumbered: false };
  }
  const step = Math.ceil((1.2 * MIN_LABELLED_CELL_WIDTH) / cellWidth);
  return {
    rowLabels: nodes === columns ? nodes.map(numberName) : nodes,
    columnLabels: columns.map((_, index) => (index % step ? "" : `#${index + 1}`)),
    isNumbered: true,
  };
}

const numberName = (name, index) => `${isolateName(name)} #${index + 1}`;

// All rows are as high as the highest, so a label that needs too many lines moves to a footnote.
function moveLongLabels(labels, labelWidth) {
  const maxWidth = labelWidth * Math.max(MIN_ROW_LINE_COUNT, Math.floor(MAX_TOTAL_LINE_COUNT / labels.length));
  const footnotes = [];
  const shortLabels = labels.map((label, index) => {
    if (measureText(label) <= maxWidth) return label;
    footnotes.push(`[${index + 1}] ${isolateName(label)}`);
    return `[${index + 1}]`;
  });
  return { shortLabels, footnotes };
}

function createMatrixCursor(view, cells, { nodes, columns, links, title }) {
  const findCell = (item) => item && cells[item.row]?.[item.column];
  let highlightedCell;
  return {
    instructions: `Arrows read values.${view.onSelect ? " Enter selects a pair." : ""}`,
    findItem: ({ target }) => target.matrixPosition,
    moveItem(item, key) {
      const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[key];
      if (!step) return undefined;
      if (!item) return { row: 0, column: 0 };
      const row = clamp(item.row + step[0], 0, nodes.length - 1);
      return { row, column: clamp(item.column + step[1], 0, columns.length - 1) };
    },
    showItem(item) {
      highlightedCell?.classList.remove("highlighted");
      highlightedCell = findCell(item);
      if (!highlightedCell) return null;
      highlightedCell.classList.add("highlighted");
      const rows = [[title, formatNumber(links[item.row][item.column])]];
      const names = [nodes[item.row], columns[item.column]].map(isolateName);
      return { anchor: highlightedCell, title: names.join(", "), rows };
    },
    selectItem: ({ row, column }) => view.onSelect({ u: nodes[row], v: columns[column] }),
  };
}

const drawMatrix = defineChart((data, view) => {
  const { nodes, links, signed, x, y } = data;
  const isSymmetric = !data.columns || JSON.stringify(data.columns) === JSON.stringify(nodes);
  const columns = isSymmetric ? nodes : data.columns;
  if (!nodes.length || !columns.length) return [createPlaceholder(data.empty ?? "No links are expected in this window.")];
  const title = data.unit ?? (signed ? "correlation" : "expected links");
  const maxMagnitude = d3.max(links.flat(), Math.abs) || 1;
  // The square root keeps small counts visible beside large ones.
  const scale = signed
    ? d3.scaleLinear([-1, 1].map((sign) => sign * Math.max(1, maxMagnitude)), [-1, 1])
    : d3.scaleSqrt([0, maxMagnitude], [0, 1]).nice(4);
  const cells = links.map((values, row) => values.map((value, column) => {
    const cell = createElement("div", { className: isMissing(value) ? "cell missing" : "cell" });
    cell.matrixPosition = { row, column };
    if (!isMissing(value)) cell.style.backgroundColor = getCellColour(scale(value));
    return cell;
  }));

  const { rowLabels, columnLabels, isNumbered } = createMatrixLabels(nodes, columns, view.width);
  const grid = createElement("div", { className: "matrix", role: "img", ariaLabel: view.label });
  grid.style.setProperty("--column-count", columns.length);
  grid.style.setProperty("--row-count", nodes.length);
  const labelWidth = measureRowLabels(rowLabels, view.width);
  grid.style.setProperty("--label-width", `${labelWidth}px`);
  const { shortLabels, footnotes } = moveLongLabels(rowLabels, labelWidth);
  cells.forEach((row, index) => grid.append(createDiv("row-label", shortLabels[index]), ...row));
  grid.append(createDiv("corner"), ...columnLabels.map((label) => createDiv("column-label", label)));
  const axisTitles = [y && `Rows: ${y}.`, x && `Columns: ${x}.`].filter(Boolean).join(" ");
  const columnKey = columns.map((name, index) => createElement("span", {}, numberName(name, index)));
  const listRows = () => nodes.map((name, index) => [name, ...links[index]]);
  return [
    createCursorArea(view, grid, createMatrixCursor(view, cells, { nodes, columns, links, title })),
    ...(axisTitles ? [createDiv("x-axis axis-title", axisTitles)] : []),
    ...(isNumbered && !isSymmetric ? [createDiv("column-key", ...columnKey)] : []),
    ...footnotes.map((text) => createDiv("row-footnote", text)),
    createColourLegend(scale, title),
    createDataTable(view, ["name", ...columns], listRows),
  ];
});
