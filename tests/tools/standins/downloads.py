"""A static file server with ranges and strong ETags, which cuts its downloads short."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

from standins.server import Request, Response

# A smaller file is an index or a manifest, and is served whole.
LARGE = 100_000
CUTS = 2


class Downloads:
    """Cuts the first two responses for each large file, each after a third of the file."""

    def __init__(self) -> None:
        self.cuts: Counter[str] = Counter()
        self._files: dict[str, tuple[bytes, str]] = {}

    def add(self, path: str, content: bytes, kind: str = "application/octet-stream") -> None:
        self._files[path] = content, kind

    def __call__(self, request: Request) -> Response:
        if request.path not in self._files:
            return Response(404)
        content, kind = self._files[request.path]
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        headers = {"Content-Type": kind, "ETag": etag, "Accept-Ranges": "bytes"}
        status, part = 200, content
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if asked and request.headers.get("If-Range", etag) == etag:
            first, last = int(asked[1]), int(asked[2] or len(content) - 1)
            status, part = 206, content[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        if len(content) < LARGE or self.cuts[request.path] == CUTS:
            return Response(status, part, headers)
        self.cuts[request.path] += 1
        headers["Content-Length"] = str(len(part))
        return Response(status, break_off(part[: len(content) // 3]), headers)


def break_off(start: bytes) -> Iterator[bytes]:
    yield start
    raise ConnectionAbortedError
