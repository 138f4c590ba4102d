"""An OAuth 2 token endpoint on 127.0.0.1."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

CLIENT_ID, CLIENT_SECRET = "ann", "hunter2"


def encode_jwt(claims):
    """Return an unsigned JWT, which Kafka's default validator accepts."""
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    return b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode() + "."


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, now = self.server, time.time()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.forms.append(dict(parse_qsl(body.decode())))
        credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        status = server.status if credentials.decode() == f"{CLIENT_ID}:{CLIENT_SECRET}" else 401
        response = {"error_description": credentials.decode()}
        if status == 200:
            server.expires_at = now + server.lifetime_s  # of the latest token
            token = encode_jwt({"sub": CLIENT_ID, "iat": now, "exp": server.expires_at})
            server.tokens.append(token)
            response = {"access_token": token, "token_type": "Bearer"} | server.response_fields
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass


@contextmanager
def start_token_server(certificate):
    """Yield an HTTPS server. `forms` holds its requests, and `tokens` the tokens that it issued."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}/token"
        server.status, server.lifetime_s, server.response_fields = 200, 3600, {}
        server.forms, server.tokens = [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
