// Tiles, text and tables.

const MAX_TAB_STOP_ROWS = 25; // a longer table is one tab stop, and scrolls
const DATA_PAGE_ROWS = 500;
const MIN_WRAPPED_TEXT_EMS = 8;

const formatCell = (value) => (typeof value === "string" ? value : formatNumber(value));

const drawTiles = defineChart((tiles) => tiles.map(([name, value, note]) => createElement(
  "div",
  {},
  createElement("span", {}, name),
  createElement("b", {}, formatCell(value)),
  createElement("small", {}, note ?? ""),
)));

const drawText = defineChart((text) => [createElement("pre", {}, text)]);
const drawParagraph = defineChart((text) => [createElement("p", { className: "paragraph" }, text)]);

const getMinTextWidth = (text) => `${Math.min(measureText(text) / FONT_SIZE + 0.1, MIN_WRAPPED_TEXT_EMS)}em`;

// Each of `rows` is an array with one value per element of `names`.
function createTable(names, rows, label) {
  const classNames = names.map((_, index) => (rows.some((row) => typeof row[index] === "string") ? "text" : ""));
  function createCell(value, index) {
    const text = formatCell(value);
    const cell = createElement("td", { className: classNames[index], dataset: { column: names[index] } }, text);
    if (classNames[index]) cell.style.minWidth = getMinTextWidth(text);
    return cell;
  }
  const headers = names.map((name, index) => createElement("th", { className: classNames[index], scope: "col" }, name));
  const body = createElement("tbody");
  for (const row of rows) body.append(createElement("tr", {}, ...row.map(createCell)));
  const head = createElement("thead", {}, createElement("tr", {}, ...headers));
  return createElement("table", { ariaLabel: label }, head, body);
}

function createScrollArea(table) {
  const properties = { className: "scroll tall", tabIndex: 0, role: "group", ariaLabel: table.ariaLabel };
  return createElement("div", { ...properties, dataset: { focusKey: "scroll area" } }, table);
}

// Turns the first cell of each row into a button. `keys` identify the rows across redraws, and null skips a row.
function makeRowsSelectable(table, keys, selectIndex) {
  const indices = d3.range(keys.length).filter((index) => keys[index] !== null);
  const buttons = indices.map((index) => {
    const row = table.tBodies[0].rows[index];
    const [cell] = row.cells;
    const tabIndex = index !== indices[0] && keys.length > MAX_TAB_STOP_ROWS ? -1 : 0;
    const button = createElement("button", { type: "button", tabIndex, dataset: { focusKey: keys[index] } });
    button.ariaLabel = [...row.cells].map(({ textContent }) => textContent).join(", ");
    button.append(...cell.childNodes);
    cell.append(button);
    row.className = "selectable";
    row.addEventListener("click", () => selectIndex(index));
    return button;
  });
  table.addEventListener("keydown", (event) => {
    const index = buttons.indexOf(event.target);
    const nextIndex = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: buttons.length - 1 }[event.key];
    if (nextIndex === undefined) return;
    event.preventDefault();
    buttons[nextIndex]?.focus();
  });
}

// A table that is too wide gets smaller text. If that is not enough, each row becomes a block of labelled values.
function fitTable(table, container) {
  for (const className of ["compact", "stacked"]) {
    if (container.scrollWidth > container.clientWidth) table.className = className;
  }
}

const drawTable = defineChart((data, view) => {
  const { rows, time_columns: timeColumns = [], key_columns: keyColumns, empty } = data.rows ? data : { rows: data };
  const names = [...new Set(rows.flatMap(Object.keys))]
    .filter((name) => !name.startsWith("_") && rows.some((row) => !isMissing(row[name])));
  if (!names.length) return [createPlaceholder(empty ?? "No data.")];
  const getValue = (row, name) => (timeColumns.includes(name) ? formatTime(row[name], view.timeStyle) : row[name]);
  const table = createTable(names, rows.map((row) => names.map((name) => getValue(row, name))), view.label);
  if (view.onSelect) {
    const keyNames = keyColumns ?? names.filter((name) => typeof rows[0][name] === "string");
    const getKey = (row, index) => JSON.stringify(keyNames.length ? keyNames.map((name) => row[name]) : index);
    const keys = rows.map((row, index) => (row._unselectable ? null : getKey(row, index)));
    makeRowsSelectable(table, keys, (index) => view.onSelect(rows[index]));
  }
  const container = rows.length > MAX_TAB_STOP_ROWS ? createScrollArea(table) : createDiv("scroll", table);
  view.afterRender = () => {
    fitTable(table, container);
    if (container.scrollHeight <= container.clientHeight + 1) return;
    container.after(createDiv("note scroll-hint", `Scroll the table to see all ${formatNumber(rows.length)} rows.`));
  };
  return [container];
});

// Returns the page of `rows` that `view.state.pageIndex` selects, and buttons for the others if there are any.
function createDataPage(view, names, rows) {
  const pageCount = Math.ceil(rows.length / DATA_PAGE_ROWS);
  const pageIndex = clamp(view.state.pageIndex ?? 0, 0, pageCount - 1);
  const firstIndex = pageIndex * DATA_PAGE_ROWS;
  const pageRows = rows.slice(firstIndex, firstIndex + DATA_PAGE_ROWS);
  const scrollArea = createScrollArea(createTable(names, pageRows, `Data of ${view.label}`));
  if (pageCount <= 1) return createDiv("data-page", scrollArea);
  function createButton(text, step) {
    const button = createElement("button", { type: "button", dataset: { focusKey: text } }, text);
    button.addEventListener("click", () => {
      view.state.pageIndex = (pageIndex + step + pageCount) % pageCount;
      scrollArea.scrollTop = 0;
      renderView(view);
    });
    return button;
  }
  const [first, last, total] = [firstIndex + 1, firstIndex + pageRows.length, rows.length].map(formatNumber);
  const pager = createDiv("pager", createButton("Previous", -1), createButton("Next", 1));
  pager.append(`Rows ${first} to ${last} of ${total}`);
  return createDiv("data-page", scrollArea, pager);
}

// Returns a collapsed table of a chart's values. `listRows` is only called while the table is open.
function createDataTable(view, names, listRows) {
  const summary = createElement("summary", { dataset: { focusKey: "data table" } }, "Data table");
  const details = createElement("details", { className: "data-table", open: Boolean(view.state.isTableOpen) }, summary);
  function updateTable() {
    view.state.isTableOpen = details.open;
    const page = details.querySelector(".data-page");
    if (!details.open) page?.remove();
    else if (!page) details.append(createDataPage(view, names, listRows()));
  }
  details.addEventListener("toggle", updateTable);
  updateTable();
  return details;
}
