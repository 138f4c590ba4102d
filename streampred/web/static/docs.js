// Shows the OpenAPI document in Swagger UI, which sends its requests with the dashboard's token.
"use strict";

const EVENT_STREAM_SECONDS = 3;

// Swagger UI waits for the end of a response, so an event stream is closed after a fixed time.
async function truncateEventStream(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  setTimeout(() => reader.cancel().catch(() => {}), 1000 * EVENT_STREAM_SECONDS);
  let text = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) text += chunk.value;
  return new Response(`${text}: This page closed the stream after ${EVENT_STREAM_SECONDS} seconds.\n`, response);
}

async function fetchWithToken(url, { method, headers }) {
  const authorization = getToken() ? { Authorization: `Bearer ${getToken()}` } : {};
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(url, { method, headers: { ...headers, ...authorization }, signal });
  if (response.status === 401) getElement("login").hidden = false;
  const isEventStream = response.headers.get("content-type")?.startsWith("text/event-stream");
  return isEventStream ? truncateEventStream(response) : response;
}

// The page displays this request as a curl command, so it has a placeholder instead of the token.
function prepareRequest(request) {
  if (getToken()) request.headers.Authorization = "Bearer TOKEN";
  return Object.assign(request, { userFetch: fetchWithToken });
}

// The login form replaces Swagger UI's dialog, and the server is always this one.
function createLayoutPlugin() {
  const omittedComponents = ["AuthorizeBtnContainer", "authorizeOperationBtn", "ServersContainer"];
  return { components: Object.fromEntries(omittedComponents.map((name) => [name, () => null])) };
}

async function showDocumentation() {
  const container = document.createElement("div");
  getElement("swagger-ui").replaceChildren(container); // discards the responses to the previous token
  const spec = await (await fetch("openapi.json")).json();
  await sendRequest("api/keys"); // validates the token, and shows the login form if necessary
  SwaggerUIBundle({
    domNode: container,
    spec: { ...spec, servers: [{ url: new URL(".", location).href }] }, // includes a proxy's prefix
    plugins: [createLayoutPlugin],
    requestInterceptor: prepareRequest,
    supportedSubmitMethods: ["get"], // a trial POST would add its links to the run
    tryItOutEnabled: true,
    defaultModelRendering: "model",
    defaultModelsExpandDepth: -1,
    syntaxHighlight: false, // it takes seconds on a large response
    validatorUrl: null,
  });
}

// Adds the headings, labels and tab stops that Swagger UI lacks.
function addAccessibilityAttributes() {
  for (const summary of document.querySelectorAll(".opblock-summary")) {
    const method = summary.querySelector(".opblock-summary-method").textContent;
    const { path } = summary.querySelector("[data-path]").dataset;
    Object.assign(summary, { role: "heading", ariaLevel: 2, ariaLabel: `${method} ${path}` });
  }
  for (const button of document.querySelectorAll(".json-schema-2020-12-accordion")) {
    button.ariaLabel = button.textContent.trim() || "Schema";
  }
  for (const field of document.querySelectorAll("[data-param-name] :is(input, select, textarea)")) {
    field.ariaLabel = field.closest("[data-param-name]").dataset.paramName;
  }
  for (const response of document.querySelectorAll(".highlight-code > pre")) response.tabIndex = 0;
}

const darkScheme = matchMedia("screen and (prefers-color-scheme: dark)");
const applyColourScheme = () => document.documentElement.classList.toggle("dark-mode", darkScheme.matches);

darkScheme.addEventListener("change", applyColourScheme);
addEventListener("tokenchange", showDocumentation);
new MutationObserver(addAccessibilityAttributes).observe(getElement("swagger-ui"), { childList: true, subtree: true });
applyColourScheme();
showDocumentation();
