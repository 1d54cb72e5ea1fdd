import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from gradgap._paper.data import cfq, fashion, scan

from file_fixtures import cache_dir, data, refusal, write  # noqa: F401


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Allow downloads, with every reader's address pointed at a folder served on 127.0.0.1."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        url = f"http://127.0.0.1:{http.server_port}/"
        monkeypatch.setattr(fashion, "URL", url)
        monkeypatch.setattr(scan, "URL", url)
        monkeypatch.setattr(cfq, "URL", f"{url}cfq.tar.gz")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GRADGAP_OFFLINE")
        yield SimpleNamespace(url=url, folder=folder, requests=requests)
        http.shutdown()
        thread.join()
