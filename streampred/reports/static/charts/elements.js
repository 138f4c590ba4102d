// DOM construction. String children become text nodes, so they are never parsed as markup.

function createElement(tag, properties = {}, ...children) {
  const { dataset, ...otherProperties } = properties;
  const element = Object.assign(document.createElement(tag), otherProperties);
  Object.assign(element.dataset, dataset);
  element.append(...children);
  return element;
}

const createDiv = (className, ...children) => createElement("div", { className }, ...children);

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The viewBox lets the picture scale until it is redrawn at a new width.
const createPicture = (label, width, height) =>
  createSvgElement("svg", { role: "img", "aria-label": label, viewBox: `0 0 ${width} ${height}`, class: "picture" });

const FONT_SIZE = 12;
const textContext = document.createElement("canvas").getContext("2d");
textContext.font = `${FONT_SIZE}px system-ui, sans-serif`;
const measureText = (text) => textContext.measureText(text).width;

const createPlaceholder = (text) => createElement("p", { className: "empty" }, text);

function createDefinitions(definitions) {
  const entries = definitions.flatMap(([term, text]) => [createElement("dt", {}, term), createElement("dd", {}, text)]);
  const summary = createElement("summary", {}, "What the terms mean");
  return createElement("details", { className: "definitions" }, summary, createElement("dl", {}, ...entries));
}

// Each entry is {name, colour, mark}, or has the SVG path of a `symbol` instead of the `mark`.
function createLegend(entries) {
  const paths = { line: "M-9,0H9", dashed: "M-9,0H9", points: "M0,0h0", bars: "M-6,-5H6V5H-6Z", band: "M-9,-5H9V5H-9Z" };
  return createElement("ul", { className: "legend" }, ...entries.map(({ name, colour, mark = "symbol", symbol }) => {
    const path = createSvgElement("path", { d: symbol ?? paths[mark], class: mark, style: `color: ${colour}` });
    const swatch = createSvgElement("svg", { viewBox: "-10 -7 20 14", "aria-hidden": true }, path);
    return createElement("li", {}, swatch, createElement("span", {}, name));
  }));
}

const RIGHT_TO_LEFT_PATTERN = /[\u0590-\u08ff\u200f\u202b\u202e\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

// A right-to-left name would otherwise reorder the numbers and names beside it.
const isolateName = (name) => (RIGHT_TO_LEFT_PATTERN.test(name) ? `\u2068${name}\u2069` : name);
