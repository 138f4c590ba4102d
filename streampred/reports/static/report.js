// Draws the report that is embedded as JSON in the #document element.
"use strict";

const MIN_FILTERED_CASE_COUNT = 10;

async function readDocument() {
  const { textContent, dataset } = document.getElementById("document");
  if (dataset.encoding !== "gzip") return JSON.parse(textContent);
  const bytes = Uint8Array.from(atob(textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function appendSummary(parent, { summary, tiles, definitions }) {
  if (summary) parent.append(createElement("p", { className: "summary" }, summary));
  if (tiles?.length) charts.tiles(parent.appendChild(createElement("div", { className: "tiles" })), tiles);
  if (definitions?.length) parent.append(createDefinitions(definitions));
}

// A section that would be alone in its row takes the whole row.
function listWideFlags(sections) {
  let isRowOpen = false;
  return sections.map(({ wide }, index) => {
    const isWide = wide || (!isRowOpen && (sections[index + 1]?.wide ?? index + 1 === sections.length));
    isRowOpen = !isWide && !isRowOpen;
    return isWide;
  });
}

function appendSections(parent, sections, timeStyle, selectCase) {
  const grid = parent.appendChild(createElement("div", { className: "grid" }));
  const wideFlags = listWideFlags(sections);
  const targets = sections.map(({ title, note, definitions }, index) => {
    const target = createElement("div");
    grid.append(createElement(
      "section",
      { className: wideFlags[index] ? "wide" : "" },
      createElement("h2", {}, title),
      createElement("p", { className: "note" }, note ?? ""),
      target,
      ...(definitions?.length ? [createDefinitions(definitions)] : []),
    ));
    return target;
  });
  for (const [index, { chart, data, time_style: sectionTimeStyle }] of sections.entries()) {
    const listsCases = chart === "table" && (data.rows ?? data).some((row) => "_case" in row);
    setTimeStyle(sectionTimeStyle ?? timeStyle);
    charts[chart](targets[index], data, listsCases ? (row) => selectCase(row._case) : undefined);
  }
}

// Ignores case and accents.
const normalizeText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

// Returns {element, showCase, selectCase}. Only the chosen case is in the document, so their number costs no time.
function createCaseChooser({ cases, case_label: label = "Case", time_style: timeStyle }) {
  const options = cases.map(({ name }, index) => new Option(name, index));
  const select = createElement("select", { id: "case" }, ...options);
  const filter = createElement("input", { id: "case-filter", type: "search", autocomplete: "off" });
  const matchCount = createElement("span", { className: "note", role: "status" });
  const controls = createElement(
    "div",
    { className: "case-chooser" },
    createElement("label", { hidden: cases.length < MIN_FILTERED_CASE_COUNT }, "Filter", filter),
    createElement("label", {}, label, select),
    matchCount,
  );
  const content = createElement("div", { id: "case-content" });
  let shownIndex = null;

  function showCase(index) {
    select.value = index;
    if (index === shownIndex) return;
    shownIndex = index;
    content.querySelectorAll(".view").forEach((target) => showPlaceholder(target, ""));
    content.replaceChildren(createElement("h2", { className: "case-title" }, `${label}: ${cases[index].name}`));
    appendSummary(content, cases[index]);
    appendSections(content, cases[index].sections, cases[index].time_style ?? timeStyle);
  }

  function filterOptions() {
    const matches = options.filter(({ text }) => normalizeText(text).includes(normalizeText(filter.value)));
    select.replaceChildren(...matches);
    matchCount.textContent = filter.value ? `${matches.length} of ${cases.length} match` : "";
    return matches;
  }

  function selectCase(index) {
    if (!cases[index]) return;
    filter.value = "";
    filterOptions();
    showCase(index);
    select.focus({ preventScroll: true });
    controls.scrollIntoView();
  }

  filter.addEventListener("input", () => {
    const matches = filterOptions();
    if (matches.length) showCase(matches.includes(options[shownIndex]) ? shownIndex : Number(matches[0].value));
  });
  select.addEventListener("change", () => showCase(Number(select.value)));
  return { element: createElement("div", {}, controls, content), showCase, selectCase };
}

function drawReport(report) {
  const { title, subtitle, sections, models, time_style: timeStyle } = report;
  const subtitleElement = createElement("span", { className: "note" }, subtitle);
  const main = createElement("main", { className: "report" });
  document.body.append(createElement("header", {}, createElement("h1", {}, title), subtitleElement), main);
  setModels(models ?? []);
  appendSummary(main, report);
  if (report.cases?.length) {
    const chooser = createCaseChooser(report);
    appendSections(main, sections.slice(0, -1), timeStyle, chooser.selectCase);
    main.append(chooser.element);
    chooser.showCase(report.default_case ?? 0);
    appendSections(main, sections.slice(-1), timeStyle);
  } else {
    appendSections(main, sections, timeStyle);
  }
  document.body.dataset.drawn = "true";
}

readDocument().then(drawReport);
