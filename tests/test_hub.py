"""Downloads from a hub on loopback that serves one file, and fails on request."""

import hashlib
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.project import run_command

CONTENT = bytes(range(256)) * 40
SCRIPT = """
import huggingface_hub.utils._http as http
from pathlib import Path
from plantflow.runtime.errors import UserError
from plantflow.runtime.hub import download_hub_file

http.time.sleep = lambda _: None
for repository in ("a/intact", "a/intact", "a/private", "a/dropped"):
    try:
        path = download_hub_file(repository, "model.bin")
        print(len(path.read_bytes()))
        path.write_bytes(b"corrupt")
    except UserError as error:
        print(type(error).__name__, error)
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401 if "private" in self.path else 200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"" if "dropped" in self.path else CONTENT)


@pytest.mark.skipif(os.name != "posix", reason="the hub's cache needs symbolic links")
def test_corrupt_cache_is_replaced_and_failures_name_their_remedy():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        env |= {"HF_HUB_CACHE": str(Path("cache").absolute()), "HF_HUB_OFFLINE": "0"}
        lines = run_command(sys.executable, "-c", SCRIPT, env=env).splitlines()
        server.shutdown()
    assert lines.count(str(len(CONTENT))) == 2
    assert any(line.startswith("UserError") and "Check your access" in line for line in lines)
    assert any(
        line.startswith("TransientError") and "Check the connection" in line for line in lines
    )
