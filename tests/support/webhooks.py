"""A webhook receiver on 127.0.0.1, which records its requests."""

import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from brokers import wait_until

SECRETS = ("secret-user", "secret-password", "secret-path", "secret-query")


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes
    received_at: float

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):  # the client timed out, or was killed
            super().handle()

    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(body) < length:
            return
        request = Request(self.path, self.headers, body, time.monotonic())
        self.server.requests.append(request)
        response = self.server.create_response(request)
        if isinstance(response, bytes):
            self.wfile.write(response)
            self.close_connection = True
            return
        status, headers = response if isinstance(response, tuple) else (response, {})
        if status < 300:
            self.server.accepted.append(request)
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()


class Receiver(ThreadingHTTPServer):
    """Refuses connections until `start_listening`, but reserves its port.

    `create_response` maps a request to a status, a status with headers, or raw bytes.
    """

    def __init__(self, create_response=lambda request: 200, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.bind(self.server_address)
        self.create_response, self.requests, self.accepted = create_response, [], []
        self.has_closed, self._is_listening = threading.Event(), False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.origin = f"http{'s' * bool(certificate)}://127.0.0.1:{self.socket.getsockname()[1]}"
        user, password, path, query = SECRETS
        self.url = self.origin.replace("//", f"//{user}:{password}@") + f"/{path}?token={query}"

    def start_listening(self):
        self.server_activate()
        self._is_listening = True
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def hang_until_closed(self, request):
        self.has_closed.wait()
        return b""

    @property
    def accepted_keys(self):
        return [request.key for request in self.accepted]

    @property
    def accepted_alerts(self):
        return [json.loads(request.body) for request in self.accepted]

    def wait_for_alerts(self, alert_count):
        wait_until(lambda: len(self.accepted) >= alert_count)

    def __exit__(self, *_):
        self.has_closed.set()
        if self._is_listening:
            self.shutdown()
        self.server_close()


def find_secrets(text):
    return [secret for secret in SECRETS if secret in text]


def read_state_text(state_directory):
    return "".join(path.read_text("latin-1") for path in state_directory.iterdir())
