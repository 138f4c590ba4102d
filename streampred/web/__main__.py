"""Entry point of the server process, which binds its port before the slow imports.

It reads a pickled `ServerConfig` from stdin, prints the port or the bind error to stdout, and then
reads pickled updates and replies from stdin until end of file. It writes its requests to stdout.
If it accepts links, its argument is the file descriptor of its end of the `LinkChannel`.
"""

import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import nullcontext
lazy import asyncio

lazy import uvicorn

lazy from streampred.web.app import create_app
lazy from streampred.web.link_queue import LinkQueue
lazy from streampred.web.run_client import RunClient
lazy from streampred.web.view_store import ViewStore

_NICENESS = 5
_SHUTDOWN_TIMEOUT_S = 0.5


def main() -> None:
    config = pickle.load(sys.stdin.buffer)
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        print((error.strerror or str(error)).split(" (")[0].lower(), flush=True)
        return
    # Accepted sockets inherit this. Otherwise each response body waits for the headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    requests, sys.stdout = sys.stdout.buffer, sys.stderr
    if config.accepts_links:
        # A service manager signals every process, but the run decides when this one stops.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        threading.Thread(target=_exit_with_run, daemon=True).start()
    elif hasattr(os, "nice"):
        os.nice(_NICENESS)

    store = ViewStore(RunClient(requests))
    link_queue = LinkQueue() if config.accepts_links else None
    app = create_app(store, config, link_queue)
    threading.Thread(target=_receive_updates, args=[store], daemon=True).start()
    # The access log is disabled because query strings contain node ids, which are personal data.
    uvicorn_config = uvicorn.Config(
        app, log_level="error", access_log=False, server_header=False, ws="none"
    )
    server = uvicorn.Server(uvicorn_config)
    if link_queue:
        asyncio.run(_serve_links(server, listener, link_queue))
    else:
        server.run([listener])


async def _serve_links(server: uvicorn.Server, listener: socket.socket, queue: LinkQueue) -> None:
    """Serve until the run stops, and then complete the responses that are in progress."""
    await queue.connect_socket(socket.socket(fileno=int(sys.argv[1])))
    server.capture_signals = nullcontext  # type: ignore[assignment, method-assign]
    serving = asyncio.create_task(server.serve([listener]))
    if await queue.receive_replies():
        server.should_exit = True
        await asyncio.wait([serving], timeout=_SHUTDOWN_TIMEOUT_S)  # event streams never end
    os._exit(0)


def _exit_with_run() -> None:
    """Release the port as soon as the run is killed, even during the imports."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _receive_updates(store: ViewStore) -> None:
    try:
        while True:
            store.apply_update(pickle.load(sys.stdin.buffer))
    except EOFError, pickle.UnpicklingError:
        os._exit(0)
    except BaseException:  # exit, or stale forecasts would be served as current
        traceback.print_exc()
        os._exit(1)


main()
