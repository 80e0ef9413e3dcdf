"""grpcio at both ends, when UNAVAILABLE comes in the trailers."""

from collections.abc import Iterator

import grpc
import pytest

from harness import PATIENCE, Abide, Sandbox, free_port
from standins.grpc_orders import Orders

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


@pytest.fixture
def orders() -> Iterator[Orders]:
    orders = Orders()
    yield orders
    orders.stop()


@pytest.fixture
def channel(sandbox: Sandbox, orders: Orders) -> Iterator[grpc.Channel]:
    config = f"""
        upstreams:
          orders:
            url: http://{orders.address}
            listen: 0
            presets: grpc
            retry: {{inspect: {{wait: 1m}}}}
    """
    with grpc.insecure_channel(Abide(sandbox, config).address) as channel:
        yield channel


def call(channel: grpc.Channel, method: str) -> grpc.Future:
    return channel.unary_unary(f"/shop.Orders/{method}").future(b"order", timeout=PATIENCE)


def test_a_read_fails_without_abide(orders: Orders) -> None:
    with grpc.insecure_channel(orders.address) as direct:
        assert call(direct, "GetOrder").code() == UNAVAILABLE


def test_a_read_is_retried(channel: grpc.Channel) -> None:
    read = call(channel, "GetOrder")

    assert read.result() == b"order"
    assert ("call", "2") in read.initial_metadata()


def test_a_write_is_not_repeated(orders: Orders, channel: grpc.Channel) -> None:
    write = call(channel, "CreateOrder")

    assert (write.code(), write.details()) == (UNAVAILABLE, "draining")
    assert orders.calls == {"CreateOrder": 1}


def test_a_stream_that_has_begun_is_not_repeated(orders: Orders, channel: grpc.Channel) -> None:
    listing = channel.unary_stream("/shop.Orders/ListOrders")(b"order", timeout=PATIENCE)

    assert next(listing) == b"order"
    with pytest.raises(grpc.RpcError):
        next(listing)
    assert listing.code() == UNAVAILABLE
    assert orders.calls == {"ListOrders": 1}


def test_abides_own_answer_is_a_status_with_its_reason(sandbox: Sandbox) -> None:
    keys = f"url: 'http://127.0.0.1:{free_port()}', listen: 0, deadline: 200ms"
    abide = Abide(sandbox, f"upstreams: {{orders: {{{keys}}}}}")

    with grpc.insecure_channel(abide.address) as channel:
        read = call(channel, "GetOrder")

        assert read.code() == UNAVAILABLE
        assert "not ready" in read.details()
