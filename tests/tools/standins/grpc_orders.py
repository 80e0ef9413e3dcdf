"""A grpcio service that sends its head at once, and fails the first call of each method."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from harness import PATIENCE, free_port


class Orders:
    def __init__(self) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.calls: Counter[str] = Counter()
        unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods = {
            "GetOrder": unary(partial(self._echo, "GetOrder")),
            "CreateOrder": unary(partial(self._echo, "CreateOrder")),
            "ListOrders": streaming(self._list),
        }
        service = grpc.method_handlers_generic_handler("shop.Orders", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self._server.add_insecure_port(self.address)
        self._server.start()

    def stop(self) -> None:
        self._server.stop(grace=None).wait(PATIENCE)

    def _echo(self, method: str, message: bytes, context: grpc.ServicerContext) -> bytes:
        self.calls[method] += 1
        context.send_initial_metadata([("call", str(self.calls[method]))])
        if self.calls[method] == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "draining")
        return message

    def _list(self, message: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        self.calls["ListOrders"] += 1
        yield message
        context.abort(grpc.StatusCode.UNAVAILABLE, "draining")
