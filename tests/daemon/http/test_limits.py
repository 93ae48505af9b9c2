"""Limits, slow clients, and stopping."""

import gc
import gzip
import http.client
import json
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kanfif_edge.errors import DeviceError
from tests.daemons import assert_floods_are_dropped, wait_for


def request_for(samples=1):
    tensor = {"name": "x", "datatype": "FP32", "shape": [samples, 2], "data": [1, 2] * samples}
    return json.dumps({"inputs": [tensor]}).encode()


def head(length, extra=""):
    start = "POST /v2/models/kan/infer HTTP/1.1\r\nHost: localhost\r\n"
    return f"{start}Content-Length: {length}\r\n{extra}\r\n".encode()


def answer_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def is_closed(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def test_an_oversized_body_is_refused_before_it_is_sent(stage):
    with stage().connect(head(10**12)) as client:
        status, content = answer_on(client)
    assert status == 413 and "26,000,000 bytes" in content["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_an_oversized_body_still_gets_the_reason(stage, chunked):
    body = b" " * 3_000_000
    response = stage(max_body_mb=0.1).ask(body=iter([body]) if chunked else body)
    assert response.status == 413 and "max_body_mb" in response.content["error"]


def test_a_body_at_the_limit_is_taken_in_any_framing(stage):
    body = request_for(55_000).ljust(340_000)  # its numbers take the other 660,000 bytes once decoded
    service = stage(max_body_mb=1, max_batch=10**6)
    assert service.ask(body=body).status == 200
    assert service.ask(body=iter([body[:7], body[7:]])).status == 200
    assert service.ask(body=gzip.compress(body), headers={"Content-Encoding": "gzip"}).status == 200
    assert service.ask(body=body + b" ").status == 413


@pytest.mark.parametrize("encoding, compress", [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_decompression_stops_at_the_limit(stage, encoding, compress):
    service, bomb = stage(max_body_mb=1), compress(bytes(50_000_000))
    tracemalloc.start()
    response = service.ask(body=bomb, headers={"Content-Encoding": encoding})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert response.status == 413 and peak < 5_000_000


@pytest.mark.parametrize(
    "body, headers, status, reason",
    [
        (gzip.compress(request_for())[:-4], {"Content-Encoding": "gzip"}, 400, "cut short"),
        (gzip.compress(request_for()) + b"x", {"Content-Encoding": "gzip"}, 400, "Bytes follow"),
        (request_for(), {"Content-Encoding": "gzip"}, 400, "cannot be decompressed"),
        (request_for(), {"Content-Encoding": "br"}, 415, "Use gzip"),
        (request_for(), {"Inference-Header-Content-Length": "-1"}, 400, "JSON's length"),
        (request_for(), {"Inference-Header-Content-Length": "9999"}, 400, "past the body"),
        (request_for(5), {}, 400, "limit is 1 to 4"),
        (b"", {}, 400, "not valid JSON"),
        (None, {}, 405, "takes POST"),
    ],
)
def test_a_bad_request_is_told_why(stage, body, headers, status, reason):
    service = stage(max_batch=4)
    response = service.ask(body=body, headers=headers)
    assert response.status == status and reason in response.content["error"]
    assert service.ask(body=request_for(4)).content["outputs"][0]["data"] == [2, 4] * 4


def test_a_client_that_expects_100_continue_gets_it(stage):
    with stage().connect(head(len(request_for()), "Expect: 100-continue\r\n")) as client:
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(request_for())
        assert answer_on(client)[0] == 200


def test_a_full_queue_is_refused_while_health_is_answered(stage):
    service = stage(max_queue=2)
    service.released.clear()
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(service.ask, body=request_for()) for _ in range(2)]
        wait_for(lambda: service.calls == 2)
        refused, health = service.ask(body=request_for()), service.ask("/v2/health/ready")
        service.released.set()
    assert (
        refused.status == 503 and "limit of 2" in refused.content["error"] and refused.headers["Retry-After"]
    )
    assert health.status == 200 and [each.result().status for each in waiting] == [200, 200]
    assert service.ask(body=request_for()).status == 200


def test_slow_clients_take_no_place_from_others(stage):
    service = stage(max_queue=1, max_connections=8)
    openings = [b"", b"POST /v2/mod", head(30_000_000) + b"{"]
    slow = [service.connect(openings[index % 3]) for index in range(30)]
    assert service.ask(body=request_for()).status == 200
    assert is_closed(slow[0])
    for client in slow:
        client.close()


def test_slow_clients_are_timed_out_but_a_slow_model_is_not(stage):
    service = stage(client_seconds=1)
    service.released.clear()
    with service.connect(head(len(request_for())) + request_for()) as patient:
        with (
            service.connect() as silent,
            service.connect(b"GET /v2") as cut,
            service.connect(head(9)) as slow,
        ):
            status, content = answer_on(slow)
            assert status == 408 and "client_seconds" in content["error"]
            assert is_closed(silent) and is_closed(cut) and is_closed(slow)
        service.released.set()
        assert answer_on(patient)[0] == 200


def test_a_refused_body_is_freed_without_the_collector(stage):
    service, body = stage(), request_for().replace(b"1, 2]}", b"1, NaN]}").ljust(5_000_000)
    gc.disable()
    tracemalloc.start()
    try:
        assert [service.ask(body=body).status for _ in range(3)] == [400] * 3
        assert tracemalloc.get_traced_memory()[0] < len(body)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_client_that_leaves_mid_body_frees_its_memory_quietly(stage, caplog):
    service, body = stage(max_body_mb=0.01), request_for().ljust(9000)
    for _ in range(5):
        service.connect(head(9000) + body[:-1]).close()
    wait_for(lambda: service.ask(body=body).status == 200)
    assert not caplog.records


def test_endless_headers_end_the_connection(stage):
    service = stage()
    with service.connect(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\n") as client:
        with suppress(ConnectionError):
            client.sendall(b"".join(b"X-%d: %b\r\n" % (index, b"a" * 4000) for index in range(100)))
        with suppress(ConnectionError):
            assert client.recv(12)[9:] in (b"", b"400")
    assert service.ask("/v2").status == 200


@pytest.mark.parametrize(
    "failure, status, reason",
    [(DeviceError("No worker answers."), 503, "No worker answers."), (KeyError("x"), 500, "See its log")],
)
def test_failures_are_json_errors(stage, failure, status, reason):
    service = stage()
    service.failure = failure
    response = service.ask(body=request_for())
    assert response.status == status and reason in response.content["error"]


def test_stopping_answers_the_requests_under_way(stage):
    service, body = stage(), request_for()
    service.released.clear()
    with service.connect(head(len(body)) + body[:9]) as uploading, service.connect() as idle:
        with service.connect(head(len(body)) + body) as computing:
            wait_for(lambda: service.calls == 1)
            service.stopping.set()
            assert is_closed(idle)
            uploading.sendall(body[9:])
            service.released.set()
            assert answer_on(computing)[0] == 200
        assert answer_on(uploading)[0] == 200
    service.thread.join(60)
    assert not service.thread.is_alive()


def test_a_flood_of_headers_is_dropped(stage):
    assert_floods_are_dropped(stage().port)
