"""A package index on loopback, which can be told to misbehave."""

import base64
import html
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from support.wheels import Wheel


@dataclass
class Entry:
    wheel: Wheel
    folder: str  # "simple", or "whl/cu118" for the PyTorch index's layout
    uploaded: str
    yanked: bool
    sha256: str

    @property
    def path(self):
        return f"/{self.folder}/{quote(self.wheel.filename)}"


class LocalIndex:
    """Serves `/simple/<name>/`, `/whl/<variant>/<name>/` and `/whl/<name>/`."""

    def __init__(self):
        self.entries = []
        self.requests = []
        self.html_only = False
        self.ignores_range = False
        self.gives_hashes = True
        self.credentials = None  # "user:password"
        self._faults = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self._server.handle_error = lambda *_: None  # clients get killed on purpose
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/simple"
        self.pytorch_url = f"{self.root}/whl"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, *wheels, folder="simple", uploaded="2020-01-01", yanked=False):
        stamp = f"{uploaded}T12:00:00.000000Z"
        self.entries += [Entry(wheel, folder, stamp, yanked, wheel.sha256) for wheel in wheels]

    def fail(self, pattern, how, *, times=10**9, headers=None):
        """Answer paths that match with a status, a page's bytes, or "cut" for half the body."""
        self._faults.append([pattern, how, times, headers or {}])

    def recover(self):
        self._faults.clear()

    def take_fault(self, path):
        for fault in self._faults:
            if fault[2] > 0 and re.search(fault[0], path):
                fault[2] -= 1
                return fault[1], fault[3]
        return None, {}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        self.fault, headers = index.take_fault(self.path)
        login = "Basic " + base64.b64encode((index.credentials or "").encode()).decode()
        path = unquote(self.path.partition("?")[0])
        file = next((entry for entry in index.entries if unquote(entry.path) == path), None)
        if isinstance(self.fault, int):
            self._send(self.fault, b"", headers)
        elif isinstance(self.fault, bytes):
            self._send(200, self.fault, {"Content-Type": "text/html"})
        elif index.credentials and self.headers["Authorization"] != login:
            self._send(401, b"", {"WWW-Authenticate": "Basic"})
        elif file:
            self._send_file(file.wheel.content)
        else:
            self._send_page(index)

    def _send_file(self, content):
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if self.server.index.ignores_range:
            return self._send(200, content, {})
        if not wanted:
            return self._send(200, content, {"Accept-Ranges": "bytes"})
        end = len(content) - 1
        first = int(wanted[1]) if wanted[1] else max(len(content) - int(wanted[2]), 0)
        last = min(int(wanted[2]), end) if wanted[1] and wanted[2] else end
        span = {"Content-Range": f"bytes {first}-{last}/{len(content)}", "Accept-Ranges": "bytes"}
        return self._send(206, content[first : last + 1], span)

    def _send_page(self, index):
        folder, _, name = self.path.strip("/").rpartition("/")
        entries = [
            entry
            for entry in index.entries
            if canonicalize_name(entry.wheel.name) == name
            and f"{entry.folder}/".startswith(f"{folder}/")
        ]
        if not entries:
            return self._send(404, b"", {})
        if index.html_only or folder != "simple" or "json" not in (self.headers["Accept"] or ""):
            links = "".join(_link(entry, index.gives_hashes) for entry in entries)
            page = f"<html><body>{links}</body></html>"
            return self._send(200, page.encode(), {"Content-Type": "text/html"})
        files = [_json_file(entry, index.gives_hashes) for entry in entries]
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
        return self._send(200, page.encode(), {"Content-Type": _JSON})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)


_JSON = "application/vnd.pypi.simple.v1+json"


def _link(entry, with_hash):
    attributes = f'href="{entry.path}{f"#sha256={entry.sha256}" if with_hash else ""}"'
    if entry.wheel.requires_python:
        attributes += f' data-requires-python="{html.escape(entry.wheel.requires_python)}"'
    if entry.yanked:
        attributes += ' data-yanked=""'
    return f"<a {attributes}>{entry.wheel.filename}</a><br>\n"


def _json_file(entry, with_hash):
    return {
        "filename": entry.wheel.filename,
        "url": entry.path,
        "hashes": {"sha256": entry.sha256} if with_hash else {},
        "size": len(entry.wheel.content),
        "upload-time": entry.uploaded,
        "requires-python": entry.wheel.requires_python or None,
        "yanked": entry.yanked,
    }
