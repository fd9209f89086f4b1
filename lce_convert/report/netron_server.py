"""Show a .tflite in Netron, served on loopback.

Netron's own server lets its page look up the user's country and send analytics. So ours serves
Netron's files, under a policy by which the browser refuses every other host.
"""

import html
import json
import os
import re
import threading
import webbrowser
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lce_convert import flatbuffer
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.reader import FileOrContent, content_of

LOOPBACK = "127.0.0.1"
_POLICY = "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; form-action 'none'"
_MODEL, _SCRIPT = "/data/model.tflite", "/no-cookies.js"
# A page without a version reports nothing, and one that sees this cookie asks for no consent.
_IN_PLACE_OF_VERSION = f'<meta name="file" content="{_MODEL}"><script src="{_SCRIPT}"></script>'
_NO_COOKIES = b'Object.defineProperty(document, "cookie", {get: () => "consent=0", set() {}});'
# Netron only numbers the inputs of a custom op.
_CUSTOM_TYPE = "type.custom ? { name: type.name"
_INPUTS = {
    lce.CONV: ("input", "filter", "multiplier", "bias", "thresholds"),
    lce.INTEGER_CONV: ("input", "filter", "scale", "bias", "zero points"),
}
_running: set["Preview"] = set()


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, own: dict[str, tuple[str, bytes]], *request: Any) -> None:
        self.own = own
        super().__init__(*request, directory=str(files("netron")))

    def do_GET(self) -> None:
        found = self.own.get(urlsplit(self.path).path)
        if not found:
            super().do_GET()
            return
        kind, content = found
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def end_headers(self) -> None:
        self.send_header("Content-Security-Policy", _POLICY)
        super().end_headers()

    def log_message(self, *message: Any) -> None:
        """Log nothing, since the terminal shows the report."""


class Preview:
    """A running server. In a notebook it shows as the page itself."""

    def __init__(self, content: bytes, name: str, port: int) -> None:
        tags = f'{_IN_PLACE_OF_VERSION}<meta name="name" content="{html.escape(name)}">'
        page = re.sub('<meta name="version".*>', lambda _: tags, _netrons("index.html"))
        named = json.dumps({op: [{"name": x} for x in names] for op, names in _INPUTS.items()})
        reader = _netrons("tflite.js").replace(
            _CUSTOM_TYPE, f"{_CUSTOM_TYPE}, inputs: {named}[type.name]"
        )
        own = {
            "/": ("text/html; charset=utf-8", page.encode(errors="replace")),
            "/tflite.js": ("text/javascript", reader.encode()),
            _SCRIPT: ("text/javascript", _NO_COOKIES),
            _MODEL: ("application/octet-stream", content),
        }
        self._server = ThreadingHTTPServer((LOOPBACK, port), partial(_Handler, own))
        self.port = self._server.server_port
        self.url = f"http://{LOOPBACK}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        _running.add(self)

    def stop(self) -> None:
        _running.discard(self)
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> "Preview":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _repr_html_(self) -> str:
        return f'<iframe src="{self.url}" width="100%" height="800"></iframe>'


def _netrons(name: str) -> str:
    return (files("netron") / name).read_text("utf-8")


def preview(
    tflite: FileOrContent, *, port: int | None = None, browse: bool = False, name: str = ""
) -> Preview:
    """Serve the file until `stop()` or the next preview, and print the address."""
    content = content_of(tflite)
    flatbuffer.read(content)
    for earlier in list(_running):
        earlier.stop()
    name = name or (Path(tflite).name if isinstance(tflite, str | os.PathLike) else "model.tflite")
    try:
        server = Preview(content, name, port or 0)
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot serve on port {port}: {error}. Choose another, or none."
        ) from error
    print(f"Netron is at {server.url}", flush=True)
    if browse:
        webbrowser.open(server.url)
    return server
