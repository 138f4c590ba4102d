// The state that the panels share: the user's selection, and the latest responses about it.
const createStreamState = () => ({
  status: null,
  pinnedStream: null, // `status.stream` at the start of the latest refresh of the panels
  forecast: null,
  scores: null,
  pair: null,
  chosenNode: null,
  node: null, // `chosenNode`, or else the best match of the search
});

export const view = {
  key: new URLSearchParams(location.search).get("key") || null,
  isPaused: false,
  ...createStreamState(),
};

export const resetStreamState = () => Object.assign(view, createStreamState());

export const hasForecast = () => view.pinnedStream?.start != null;

export const hasCapability = (name) => Boolean(view.status?.capabilities[name]);

export const getModelName = () => view.status.stream?.model;

// Changes with each new forecast and each scored window.
export const getForecastVersion = () => [view.pinnedStream?.start, view.pinnedStream?.windows];
