import hashlib
import random
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pyrnn.examples.common import download
from pyrnn.examples.data import surnames

# Made-up languages that share their stems' letters, so that only the ending tells them apart.
ENDINGS = {"Northish": "sén", "Southish": "etti", "Westish": "o'w"}


@pytest.fixture
def names_folder(tmp_path):
    folder = tmp_path / "names"
    folder.mkdir()
    draw = random.Random(0)
    for language, ending in ENDINGS.items():
        stems = ("".join(draw.choices("abdgklmru", k=draw.randint(2, 6))) for _ in range(60))
        lines = "".join(f"{stem.capitalize()}{ending}\n" for stem in stems)
        (folder / f"{language}.txt").write_text(lines, encoding="utf-8")
    return folder


@pytest.fixture
def uninstall(monkeypatch):
    def hide(*packages):
        for package in packages:
            monkeypatch.setitem(sys.modules, package, None)

    return hide


class FileHandler(BaseHTTPRequestHandler):
    """Serves `server.files`; for a file that is None it hangs up without an answer."""

    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requested.append(name)
        if name not in self.server.files:
            self.send_error(404)
        elif (body := self.server.files[name]) is not None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def names_server(names_folder, tmp_path, monkeypatch):
    """A loopback server in place of the surnames' address, and an empty cache."""
    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.files = {path.name: path.read_bytes() for path in sorted(names_folder.iterdir())}
        server.requested = []
        sums = {name: hashlib.sha256(body).hexdigest() for name, body in server.files.items()}
        source = download.Source("names", f"http://127.0.0.1:{server.server_port}/", sums)
        monkeypatch.setattr(surnames, "SOURCE", source)
        monkeypatch.setenv(download.CACHE_VARIABLE, str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()
