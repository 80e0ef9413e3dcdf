"""A name with several addresses, by the system's real resolver and a hosts file that changes."""

import os
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from harness import Abide, Sandbox, fetch, free_port, wait_until
from standins.server import Response, Server, json_response


def test_each_address_is_an_endpoint_and_a_name_that_moves_is_followed(sandbox: Sandbox) -> None:
    port = free_port()
    seen: Counter[int] = Counter()
    sick: set[int] = set()

    def server(number: int) -> Server:
        def answer(_: object) -> Response:
            seen[number] += 1
            return json_response(500 if number in sick else 200, number)

        return Server(answer, address=(f"127.0.3.{number}", port))

    def resolve_to(*numbers: int) -> None:
        sandbox.write("hosts", "".join(f"127.0.3.{n} pool.example.com\n" for n in numbers))

    def addresses() -> list[str | None]:
        return [endpoint["address"] for endpoint in abide.status()["endpoints"]]

    resolve_to(1, 2, 3)
    mount = f'mount --bind hosts /etc/hosts; exec "{Path(os.environ["ABIDE_BIN"])}" "$@"'
    config = f"upstreams: {{pool: {{url: 'http://pool.example.com:{port}', listen: 0}}}}"
    with ExitStack() as stack:
        for number in range(1, 6):
            stack.enter_context(server(number))
        abide = Abide(sandbox, config, program=["unshare", "--mount", "sh", "-ec", mount, "sh"])
        wait_until(lambda: len(addresses()) == 3, "there is an endpoint for each address")
        assert {int(fetch(abide.url)) for _ in range(6)} == {1, 2, 3}

        sick.add(2)
        seen.clear()
        assert {int(fetch(abide.url)) for _ in range(30)} == {1, 3}
        assert seen[2] <= 4

        # Each old address would go on answering, on a connection that is still open.
        for number in (4, 5):
            resolve_to(number)
            wait_until(lambda n=number: int(fetch(abide.url)) == n, "the name is followed")  # type: ignore[misc]
        assert addresses() == [None]
