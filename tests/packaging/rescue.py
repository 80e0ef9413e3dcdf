"""Shows that `abide run` rescues a call that fails without it. Usage: rescue.py COMMAND...

COMMAND starts abide, perhaps under an emulator. The upstream is a mock that fails twice.
"""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

CLIENT = "import os, urllib.request as u; print(u.urlopen(os.environ['API']).read().decode())"
answers = iter([(400, b"not ready yet")] * 2)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = next(answers, (200, b"rescued"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


def call(*wrapper: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*wrapper, sys.executable, "-c", CLIENT],
        env=os.environ | {"API": f"http://127.0.0.1:{server.server_port}"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()

alone = call()
assert "HTTP Error 400" in alone.stderr, alone
wrapped = call(*sys.argv[1:], "run", "--env", "API", "--retry-on", "not ready", "--")
assert (wrapped.returncode, wrapped.stdout) == (0, "rescued\n"), wrapped
print(wrapped.stderr, end="")
