// Wording that several panels use.
export const NO_FORECAST = "There is no forecast yet.";
export const NO_LINKS = "No links are expected in this window.";

// Turns an error's `detail` into a sentence.
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`.replace(/[^.]$/, "$&.");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPair = ({ u, v }, isDirected) => `${isolateName(u)} ${isDirected ? "to" : "and"} ${isolateName(v)}`;

// An unchanged text node keeps the user's selection, and is not announced again by a screen reader.
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

export const formatRate = (rate) => rate.toLocaleString("en", { maximumFractionDigits: rate < 100 ? 1 : 0 });
