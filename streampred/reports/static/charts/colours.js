// Colours are CSS expressions, so they follow the colour scheme without a redraw.

const PALETTE_SIZE = 10; // --series-0 to --series-9 in style.css
const GOLDEN_ANGLE_DEGREES = 137.508;
const ACTUAL_COLOUR = "var(--actual)";
const NEUTRAL_COLOUR = "var(--neutral)";

function getPaletteColour(index) {
  if (index < PALETTE_SIZE) return `var(--series-${index})`;
  return `oklch(calc(var(--series-lightness) + ${0.07 * (index % 3)}) 0.14 ${(index * GOLDEN_ANGLE_DEGREES) % 360})`;
}

const modelIndices = new Map();

// A name keeps the colour of its first use, in every chart of the page.
function getModelColour(name) {
  if (name === "persistence") return NEUTRAL_COLOUR;
  if (!modelIndices.has(name)) modelIndices.set(name, modelIndices.size);
  return getPaletteColour(modelIndices.get(name));
}

function setModels(names) {
  names.forEach(getModelColour);
}

// Returns a palette index by name. Names keep their `previousIndices`, and new ones take the lowest free index.
function assignPaletteIndices(names, previousIndices = new Map()) {
  const indices = new Map([...previousIndices].filter(([name]) => names.includes(name)));
  const usedIndices = new Set(indices.values());
  const freeIndices = d3.range(names.length).filter((index) => !usedIndices.has(index));
  for (const name of names) if (!indices.has(name)) indices.set(name, freeIndices.shift());
  return indices;
}
