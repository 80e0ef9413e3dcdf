"""`abide status` beside a stranger's abide.yaml. It needs this suite's address off loopback."""

import os
import socket

import pytest

from harness import free_port


def test_a_file_that_was_only_found_sends_no_token_off_loopback(sandbox):
    address = ("192.0.2.20", free_port())
    listen = ":".join(map(str, address))
    sandbox.write("abide.yaml", f"admin: {{listen: '{listen}', token: '${{DEPLOY_TOKEN}}'}}")
    with socket.create_server(address) as listener:
        listener.setblocking(False)
        token = {"DEPLOY_TOKEN": "a-token-of-the-user"}
        status = sandbox.start(os.environ["ABIDE_BIN"], "status", env=token)

        assert status.wait() == 2
        assert "-c abide.yaml" in status.stderr
        with pytest.raises(BlockingIOError):
            listener.accept()
