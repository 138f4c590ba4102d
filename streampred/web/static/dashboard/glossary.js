// The definitions that the panels show in place. Their text is shared with the reports.
import { clearElement } from "./outputs.js";

// Fills each element that lists terms in data-terms.
export async function loadGlossary() {
  const glossary = await (await fetch("glossary.json")).json();
  for (const element of document.querySelectorAll("[data-terms]")) {
    showDefinitions(element, element.dataset.terms.split(", ").map((term) => [term, glossary[term]]));
  }
}

// An existing list is updated in place, so that it stays open and keeps the focus.
export function showDefinitions(target, definitions) {
  if (!definitions.length) return clearElement(target);
  const details = createDefinitions(definitions);
  const [oldList, newList] = [target.querySelector("dl"), details.querySelector("dl")];
  if (!oldList) target.replaceChildren(details);
  else if (!oldList.isEqualNode(newList)) oldList.replaceWith(newList);
}
