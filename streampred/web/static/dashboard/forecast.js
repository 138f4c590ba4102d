// The panels of the current forecast: top pairs, network, link matrix, horizon and group matrix.
import { showOverview } from "./overview.js";
import { selectPair } from "./pair.js";
import { clearElement } from "./outputs.js";
import { Panel } from "./panels.js";
import { formatCount, NO_FORECAST, NO_LINKS, setText } from "./text.js";
import { getModelName, hasCapability, hasForecast, view } from "./view.js";

const TOP_PAIR_COUNT = 12;
const NETWORK_PAIR_COUNT = 150;
const MAX_GROUP_COUNT = 20;
const MIN_HISTORY_WINDOW_COUNT = 12;
const NO_GROUP = "(no group)";
const GROUPING_NAMES = { groups: "group", communities: "detected community", clusters: "cluster of these pairs" };

// Adds a panel that needs a forecast, and also `capability` if that is given. `detailIds` are its other outputs.
function addForecastPanel({ targetId, detailIds = [], capability, load, render }) {
  function showNoForecast() {
    showPlaceholder(getElement(targetId), NO_FORECAST);
    detailIds.map(getElement).forEach(clearElement);
  }
  new Panel({
    targetId,
    load: (request) => (hasForecast() && (!capability || hasCapability(capability)) ? load(request) : null),
    render: (data) => (data ? render(getElement(targetId), data) : showNoForecast()),
  });
}

function showTopPairs(target, page) {
  view.forecast = page;
  showOverview();
  setText("period", formatPeriod(page.start, page.end));
  const rows = page.rows.map(({ u, v, links, expected, probability }) => ({ u, v, links, expected, probability }));
  charts.table(target, { rows, empty: NO_LINKS }, selectPair);
}

function showNetwork(target, { nodes, edges, pairs, grouping, directed, bipartite }) {
  // One id can name both a user and an item.
  const getNodeId = ({ id, item }) => (bipartite ? `${item ? "item" : "user"} ${id}` : id);
  const shown = `${formatNumber(edges.length)} of the ${formatCount(pairs, "listed pair")}`;
  const legend = "A thicker line expects more links, and a dashed one is a new pair, which has no recent link.";
  const ungroupedCount = nodes.filter(({ group }) => group === null).length;
  const exception = ungroupedCount ? `, except for ${formatCount(ungroupedCount, "grey node")} in none` : "";
  const colouring = `coloured by ${GROUPING_NAMES[grouping]}${exception}`;
  const arrows = directed ? " An arrow points from u to v." : "";
  setText("network-note", edges.length ? `${shown}, ${colouring}. ${legend}${arrows}` : "");
  charts.network(target, {
    nodes: nodes.map((node) => ({ id: getNodeId(node), label: node.id, group: node.group })),
    links: edges.map((edge) => ({
      u: getNodeId(nodes[edge.source]),
      v: getNodeId(nodes[edge.target]),
      links: edge.expected ?? edge.links,
      new: edge.new,
      pair: { u: edge.u, v: edge.v },
    })),
    directed,
    empty: NO_LINKS,
  }, (link) => selectPair(link.pair));
}

function getAxisTitles(isDirected, isBipartite) {
  if (isBipartite) return { y: "user", x: "item" };
  return isDirected ? { y: "from", x: "to" } : {};
}

function showLinkMatrix(target, { nodes, columns, links, directed, bipartite }) {
  const axisTitles = getAxisTitles(directed, bipartite);
  function selectCell({ u, v }) {
    // The diagonal is no pair, unless the run keeps self-loops.
    if (u !== v || bipartite || links[nodes.indexOf(u)]?.[columns.indexOf(v)]) selectPair({ u, v });
  }
  charts.matrix(target, { nodes, columns, links, ...axisTitles, empty: NO_LINKS }, selectCell);
}

async function loadHorizon(request) {
  const horizon = await request("horizon");
  const limit = Math.max(horizon.start.length, MIN_HISTORY_WINDOW_COUNT);
  return { ...horizon, history: await request("scores", { limit }) };
}

function showGroups(target, { kind, groups, omitted, rows, directed, bipartite }) {
  const links = groups.map(() => groups.map(() => null));
  for (const { u, v, expected } of rows) {
    const [uIndex, vIndex] = [groups.indexOf(u), groups.indexOf(v)];
    links[uIndex][vIndex] = expected;
    if (!directed && !bipartite) links[vIndex][uIndex] = expected;
  }
  const omission = omitted ? `, without the ${formatNumber(omitted)} least active` : "";
  const scope = kind === "groups" ? "within and between groups" : "between communities";
  setText("groups-note", `The expected links ${scope} in this window${omission}.`);
  const nodes = groups.map((group) => group ?? NO_GROUP);
  charts.matrix(target, { nodes, links, ...getAxisTitles(directed, bipartite), empty: NO_LINKS });
  getElement("group-details").hidden = rows.every(({ upper }) => upper === null);
  const namedRows = rows.map((row) => ({ ...row, u: row.u ?? NO_GROUP, v: row.v ?? NO_GROUP }));
  charts.table(getElement("group-intervals"), namedRows);
}

addForecastPanel({
  targetId: "top-pairs",
  detailIds: ["period"],
  load: (request) => request("forecast", { limit: TOP_PAIR_COUNT }),
  render: showTopPairs,
});
addForecastPanel({
  targetId: "network",
  detailIds: ["network-note"],
  load: (request) => request("network", { limit: NETWORK_PAIR_COUNT }),
  render: showNetwork,
});
addForecastPanel({ targetId: "matrix", load: (request) => request("matrix"), render: showLinkMatrix });
addForecastPanel({
  targetId: "horizon",
  capability: "horizon",
  load: loadHorizon,
  render: (target, horizon) => charts.horizon(target, { ...horizon, model: getModelName() }),
});
addForecastPanel({
  targetId: "groups",
  detailIds: ["groups-note", "group-intervals"],
  capability: "groups",
  load: (request) => request("groups", { size: MAX_GROUP_COUNT }),
  render: showGroups,
});
