"""The FastAPI application: static pages, health probes, authentication and middleware."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streampred.reports import glossary
from streampred.reports.html import get_chart_script
from streampred.version import VERSION
from streampred.web import link_route
from streampred.web.link_queue import LinkQueue
from streampred.web.routes import router
from streampred.web.server_process import ServerConfig
from streampred.web.view_store import ViewStore

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:;"
        b" base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
# These responses depend only on the request and on `ViewStore.views`.
_CACHED_PATHS = {
    f"/api/{name}"
    for name in ("forecast", "groups", "horizon", "matrix", "network", "nodes", "scores", "weights")
}
_TTL_S = 1.0
_MIN_HIT_INTERVAL_S = 0.005  # rate limit, so that polling clients do not starve the run of CPU


def create_app(
    store: ViewStore, config: ServerConfig, link_queue: LinkQueue | None = None
) -> FastAPI:
    """The application accepts posted links only if it has a `link_queue`."""
    app = FastAPI(
        title="streampred",
        version=VERSION,
        summary="Query a running forecaster. Each response is computed from a single forecast.",
        docs_url=None,  # FastAPI's documentation pages load scripts from a CDN
        redoc_url=None,
        # Otherwise environment variables could export requests, which contain node ids.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    async def check_token(bearer: Credentials) -> None:
        request_token = bearer.credentials if bearer else ""
        if not secrets.compare_digest(request_token.encode(), (config.token or "").encode()):
            detail = "the token is invalid" if bearer else "send Authorization: Bearer TOKEN"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    dependencies = [Depends(check_token)] if config.token else []
    if link_queue:
        app.include_router(link_route.router, dependencies=dependencies)
    else:
        app.post(link_route.LINKS_PATH, include_in_schema=False)(link_route.refuse_links)
    app.include_router(router, dependencies=dependencies)

    @app.get("/glossary.json", include_in_schema=False)
    async def get_glossary() -> dict[str, str]:
        return dict(glossary.TERMS | glossary.MODELS)

    @app.get("/health", name="health")
    async def get_health() -> dict[str, bool]:
        """Liveness probe: succeeds while the run's process is running. Requires no token."""
        return {"alive": True}

    @app.get("/ready", name="ready")
    async def get_readiness() -> dict[str, bool]:
        """Readiness probe: 503 before the first forecast, and while the source or a sink is down.

        Under `serve`, it succeeds while links are accepted, also before the first forecast.
        Requires no token, so the reason names neither the source nor the sink.
        """
        if (sink := store.sink_status).blocked_sink:
            raise HTTPException(503, f"a sink has been blocked for {sink.blocked_s:.0f} s")
        if store.run_status.state == "unreachable":
            raise HTTPException(503, "the source is unreachable")
        if link_queue:
            if link_queue.is_closed or store.run_status.state != "reading":
                raise HTTPException(503, "the run is starting or shutting down")
            if not link_queue.has_capacity(1):
                raise HTTPException(503, "the queue of posted links is full")
        elif not any(view.forecast_index for view in store.views.values()):
            raise HTTPException(503, "there is no forecast yet")
        return {"ready": True}

    for route, path in (
        ("/", _STATIC_DIRECTORY / "dashboard.html"),
        ("/docs", _STATIC_DIRECTORY / "docs.html"),
    ):
        app.get(route, include_in_schema=False)(_create_file_endpoint(path))

    @app.get("/static/charts.js", include_in_schema=False)
    def get_charts() -> Response:
        return Response(get_chart_script(), media_type="text/javascript")

    app.mount(
        "/static",
        StaticFiles(directory=_STATIC_DIRECTORY, packages=[("streampred.reports", "static")]),
    )

    app.state.store, app.state.link_queue = store, link_queue
    app.state.parameter_names = {
        path: {item["name"] for item in operation.get("parameters", ()) if item["in"] == "query"}
        for path, methods in app.openapi()["paths"].items()
        for operation in methods.values()
    }
    app.add_middleware(_ResponseCache, store=store)
    if config.is_local:  # prevents DNS rebinding
        app.add_middleware(
            TrustedHostMiddleware,
            allowed_hosts=["localhost", "127.0.0.1", "[::1]", config.url_host],
        )
    app.add_middleware(_create_header_middleware)
    return app


def _create_file_endpoint(path: Path) -> Callable[[], FileResponse]:
    return lambda: FileResponse(path)


def _create_header_middleware(app: ASGIApp) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                directive = b"no-store" if scope["path"].startswith("/api/") else b"no-cache"
                message["headers"] = [
                    *message["headers"],
                    *_SECURITY_HEADERS,
                    (b"cache-control", directive),
                ]
            await send(message)

        await app(scope, receive, send_with_headers)

    return handle_request


class _ResponseCache:
    """ASGI middleware that computes one response for identical requests from several dashboards."""

    def __init__(self, app: ASGIApp, store: ViewStore) -> None:
        self._app, self._store = app, store
        # Each entry holds the views that its response was computed from, and the response.
        self._entries: dict[object, tuple[object, asyncio.Task[list[Message]]]] = {}
        self._next_release_time = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in _CACHED_PATHS or b"node=" in scope["query_string"]:
            return await self._app(scope, receive, send)
        loop = asyncio.get_running_loop()
        # The token is part of the cache key because authentication runs after this middleware.
        token = Headers(scope=scope).get("authorization")
        cache_key = scope["method"], scope["path"], scope["query_string"], token
        if cache_key in self._entries:
            release_time = max(self._next_release_time, loop.time())
            self._next_release_time = release_time + _MIN_HIT_INTERVAL_S
            await asyncio.sleep(release_time - loop.time())
        views, response = self._entries.get(cache_key, (None, None))
        if response is None or views is not self._store.views:
            response = asyncio.create_task(self._record_response(scope, receive))
            self._entries[cache_key] = self._store.views, response
            loop.call_later(_TTL_S, self._entries.pop, cache_key, None)
        for message in await response:
            await send(dict(message))
        return None

    async def _record_response(self, scope: Scope, receive: Receive) -> list[Message]:
        messages: list[Message] = []

        async def record_message(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive, record_message)
        return messages
