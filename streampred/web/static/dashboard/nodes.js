// The node search, with the selected node's predicted neighbours and recommendations.
import { selectPair } from "./pair.js";
import { Panel } from "./panels.js";
import { NO_FORECAST, setText } from "./text.js";
import { hasCapability, hasForecast, view } from "./view.js";

const MATCH_COUNT = 8;
const ROW_COUNT = 8;

const searchInput = getElement("search");
const matchList = getElement("matches");

async function loadMatches(request) {
  if (!hasForecast()) return null;
  const { nodes } = await request("nodes", { search: searchInput.value, limit: MATCH_COUNT });
  const node = view.chosenNode ?? nodes[0] ?? null;
  return { nodes, node, page: node === null ? null : await request("forecast", { node, limit: ROW_COUNT }) };
}

const createMatchButton = (node) =>
  createElement("button", { type: "button", value: node, onclick: () => selectNode(node) }, node);

// The focus stays on the same node, even if that is no longer among the best matches.
function showMatchButtons(nodes) {
  const focusedNode = matchList.contains(document.activeElement) ? document.activeElement.value : null;
  const shownNodes = focusedNode === null || nodes.includes(focusedNode) ? nodes : [...nodes.slice(0, -1), focusedNode];
  const oldButtons = new Map([...matchList.children].map((button) => [button.value, button]));
  const buttons = shownNodes.map((node) => oldButtons.get(node) ?? createMatchButton(node));
  for (const button of buttons) button.ariaPressed = button.value === view.node;
  if (JSON.stringify(shownNodes) === JSON.stringify([...oldButtons.keys()])) return;
  matchList.replaceChildren(...buttons);
  oldButtons.get(focusedNode)?.focus({ preventScroll: true });
}

function showNeighbours({ rows, directed, bipartite }) {
  const [uRole, vRole] = bipartite ? ["user ", "item "] : directed ? ["from ", "to "] : ["", ""];
  charts.table(getElement("neighbours"), {
    rows: rows.map(({ u, v, links, expected, probability }) => (
      { neighbour: u === view.node ? vRole + isolateName(v) : uRole + isolateName(u), links, expected, probability, _pair: { u, v } }
    )),
    label: "Predicted neighbours",
    empty: "This node is known, but is in no pair of this forecast.",
  }, (row) => selectPair(row._pair));
  getElement("incoming-field").hidden = !(directed || bipartite);
}

function showMatches(matches) {
  const previousNode = view.node;
  view.node = matches?.node ?? null;
  showMatchButtons(matches?.nodes ?? []);
  setText("selected-node", view.node === null ? "" : `Node: ${view.node}`);
  if (view.node !== null) showNeighbours(matches.page);
  else showPlaceholder(getElement("neighbours"), matches ? "No known node matches the search." : NO_FORECAST);
  if (view.node === previousNode) return recommendationPanel.update();
  showPlaceholder(getElement("recommendations"), "Loading recommendations…");
  recommendationPanel.reload();
}

function loadRecommendations(request) {
  if (view.node === null || !hasCapability("ranker")) return null;
  const direction = getElement("incoming").checked && !getElement("incoming-field").hidden ? "in" : "out";
  const isNewOnly = getElement("new-only").checked;
  return request("recommendations", { node: view.node, k: ROW_COUNT, direction, new_only: isNewOnly });
}

function showRecommendations(result) {
  const target = getElement("recommendations");
  const note = result?.fallback
    ? "The ranker has not seen this node, so these are popular nodes."
    : "The likeliest partners in the node's next link.";
  setText("recommendations-note", note);
  if (!result) return showPlaceholder(target, "No node is selected.");
  const rows = result.recommendations.map(({ node, probability }) => ({ partner: node, probability }));
  charts.table(target, { rows, label: "Recommendations", empty: "No node is eligible." });
}

const matchPanel = new Panel({ targetId: "neighbours", load: loadMatches, render: showMatches });
const recommendationPanel = new Panel({
  targetId: "recommendations",
  isIndependent: true,
  load: loadRecommendations,
  render: showRecommendations,
});

export function selectNode(node) {
  view.chosenNode = node;
  return matchPanel.reload();
}

searchInput.addEventListener("input", () => selectNode(null));
getElement("recommendation-options").addEventListener("change", () => recommendationPanel.reload());
