import pickle
from types import SimpleNamespace

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from streampred.api.run import run_stream
from streampred.config.loader import load_config
from streampred.web.app import create_app
from streampred.web.server_process import ServerConfig
from streampred.web.view_store import ViewStore
from support import html_injection

JSON_LINES = html_injection.to_json_lines(html_injection.generate_links(12))


@pytest.fixture
def store():
    return ViewStore()


@pytest.fixture
def client(store, request):
    """A synchronous client of the application. An indirect parameter sets the server's token."""
    config = ServerConfig.from_address("0", getattr(request, "param", None))
    transport = httpx.ASGITransport(create_app(store, config))

    async def handle_request(http_request):
        response = await transport.handle_async_request(http_request)
        return httpx.Response(response.status_code, content=await response.aread())

    with start_blocking_portal() as portal:
        yield httpx.Client(
            transport=httpx.MockTransport(lambda request: portal.call(handle_request, request)),
            base_url="http://127.0.0.1",
        )


@pytest.fixture
def fill_store(store, write_file, tmp_path):
    """Runs `text` to its end, and applies each update to `store` after a pickle round trip."""

    def fill_store(text=JSON_LINES, **options):
        options = {"window": "1h", "to": str(tmp_path / "out.csv")} | options
        path = write_file(text, "links.jsonl" if text.startswith("{") else "links.csv")
        subscriber = SimpleNamespace(
            is_update_due=True,
            answer_requests=lambda recommend: None,
            send_update=lambda update: store.apply_update(pickle.loads(pickle.dumps(update))),
        )
        run_stream([str(path)], load_config(options, list(options)), subscriber=subscriber)

    return fill_store
