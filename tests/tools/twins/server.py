"""A server that behaves as one case says, on a port of its own."""

import os
import select
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress

from servers import Certificates
from twins.cases import BREAKS_IN_BODY, Case, Fault
from twins.protocols import Http1, Http2

# abide leaves loopback alone, so `run` gives the namespace this address too.
HOST, ADDRESS = "files.example.com", "192.0.2.20"
# The longest that a closing connection waits for its peer to close too.
LINGER_SECONDS = 5
# A used connection is closed after this long, so that a client that waits in vain ends.
IDLE_SECONDS = 10


class Contexts:
    def __init__(self, certificates: Certificates) -> None:
        self.http1, self.http2 = certificates.server_context(), certificates.server_context()
        self.http1.set_alpn_protocols(["http/1.1"])
        self.http2.set_alpn_protocols(["h2", "http/1.1"])


class Server:
    def __init__(self, case: Case, contexts: Contexts) -> None:
        self._case, self._contexts = case, contexts
        self._awaits_warm_up = case.warm_up
        self._faults_left = case.fault_count
        # How often the request was read to its end and not refused as throttled.
        self.runs = 0
        self.saw_wrong_upload = False
        # Whether a connection has had to wait for an idle one to time out.
        self.was_blocked = False
        self._listener = socket.socket()
        self._listener.bind((ADDRESS, 0))
        self.origin = f"http{'s' * case.tls}://{HOST}:{self._listener.getsockname()[1]}"
        if case.fault != "refusal":
            self._listener.listen()
            threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        # Closing alone would not end a blocked `accept`.
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                if self._case.one_connection_at_a_time:
                    self._serve(connection)
                else:
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _next_fault(self) -> Fault:
        self._faults_left -= 1
        return self._case.fault if self._faults_left >= 0 else "none"

    def _serve(self, connection: socket.socket) -> None:
        case = self._case
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if case.fault == "close on accept" and self._next_fault() != "none":
                return
            protocol: type[Http1 | Http2] = Http1
            if case.tls:
                context = self._contexts.http2 if case.http2 else self._contexts.http1
                connection = secured = context.wrap_socket(connection, server_side=True)
                protocol = Http2 if secured.selected_alpn_protocol() == "h2" else Http1
            peer = protocol(connection, case)
            try:
                while peer.read_head():
                    connection.settimeout(None)
                    if not self._answer(peer, connection):
                        break
                    connection.settimeout(IDLE_SECONDS)
            finally:
                peer.close()
        except TimeoutError:
            with suppress(OSError, ValueError):
                waiting = select.poll()
                waiting.register(self._listener, select.POLLIN)
                self.was_blocked |= case.one_connection_at_a_time and bool(waiting.poll(0))
        except (OSError, EOFError):
            pass
        finally:
            connection.close()

    def _answer(self, peer: Http1 | Http2, connection: socket.socket) -> bool:
        """Answers one request, and returns whether the connection can carry another."""
        case = self._case
        if self._awaits_warm_up:
            self._awaits_warm_up = False
            peer.send_warm_up()
            return True
        fault = "none" if case.fault == "close on accept" else self._next_fault()
        status = case.fault_status if fault == "status" else case.status
        if not case.answers_early:
            self.saw_wrong_upload |= peer.read_body() != case.upload
            self.runs += status != 429
        time.sleep(case.pause_before_head)

        if fault in ("close", "reset", "garbage", "cut head"):
            return self._break_off(fault, peer, connection)
        body = peer.send_head(status)
        peer.send_data(body[: len(body) // 2])
        time.sleep(case.pause_in_body)
        if body and fault in BREAKS_IN_BODY:
            return self._break_off(fault, peer, connection)
        peer.send_data(body[len(body) // 2 :])
        if peer.send_end():
            return True
        self._close_gently(connection)
        return False

    def _break_off(self, fault: Fault, peer: Http1 | Http2, connection: socket.socket) -> bool:
        if fault in ("reset", "reset body"):
            if isinstance(peer, Http2) and self._case.seed % 2:
                peer.reset_stream()
                return True
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        if fault == "garbage":
            connection.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
        elif fault == "cut head":
            connection.sendall(peer.START_OF_HEAD)
        elif fault == "cut record":
            # The header of a record of 4 KiB, and a little of it.
            os.write(connection.fileno(), b"\x17\x03\x03\x10\x00" + bytes(100))
        self._close_gently(connection, alert=fault != "cut record")
        return False

    def _close_gently(self, connection: socket.socket, alert: bool = True) -> None:
        """Ends with a FIN. Closing with bytes unread would be a reset."""
        if isinstance(connection, ssl.SSLSocket) and alert and not self._case.closes_without_alert:
            # This sends the alert, and does not wait for the peer's.
            connection.setblocking(False)
            with suppress(OSError):
                connection.unwrap()
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(LINGER_SECONDS)
        while connection.recv(1 << 16):
            pass
