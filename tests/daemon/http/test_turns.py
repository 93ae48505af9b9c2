"""Requests that do not fit in memory together."""

import gzip
import http.client
import json
import random
import select
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon.http.test_limits import answer_on, head, request_for
from tests.daemons import wait_for


def binary(size):
    """A whole request with `size` bytes of tensor."""
    tensor = {
        "name": "x",
        "datatype": "FP32",
        "shape": [size // 8, 2],
        "parameters": {"binary_data_size": size},
    }
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return head(len(text) + size, f"Inference-Header-Content-Length: {len(text)}\r\n") + text + bytes(size)


def status_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    response.read()
    return response.status


def status_of(service, request):
    with service.connect(request) as client:
        return status_on(client)


def waiting(service):
    return float(service.ask("/metrics").content.split(b"\nkanfif_http_waiting ")[1].split()[0])


def test_clients_of_any_size_and_framing_are_all_answered(stage):
    service = stage(max_body_mb=0.2, max_batch=10**6)

    def client(seed):
        rng = random.Random(seed)
        for _ in range(6):
            samples = rng.choice([1, 2000, 6000, 10_000])
            body = request_for(samples)
            framings = (body, {}), (iter([body[:70], body[70:]]), {})
            body, headers = rng.choice([*framings, (gzip.compress(body), {"Content-Encoding": "gzip"})])
            response = service.ask(body=body, headers=headers)
            assert response.status == 200, response.content
            assert response.content["outputs"][0]["data"] == [2, 4] * samples

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(client, range(6)))


def test_waiting_bodies_stay_with_their_clients_until_their_turn(stage):
    service, request = stage(max_body_mb=3, max_batch=10**6), binary(2_800_000)
    service.released.clear()
    with service.connect(request) as first, ThreadPoolExecutor(4) as pool:
        wait_for(lambda: service.calls == 1)
        tracemalloc.start()
        try:
            others = [pool.submit(status_of, service, request) for _ in range(4)]
            wait_for(lambda: waiting(service) == 4, seconds=30)
            traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, 0)])
        finally:
            tracemalloc.stop()
            service.released.set()
        assert [status_on(first), *(each.result() for each in others)] == [200] * 5
    # Domain 0 leaves out numpy's arrays, whose pages are taken only when written.
    assert sum(trace.size for trace in traces.traces) < len(request)


def test_small_requests_pass_a_stalled_upload_which_may_still_finish(stage):
    service, request = stage(max_body_mb=1, max_batch=10**6), binary(999_000)
    with service.connect(request[:-1]) as stalled:
        assert [status_of(service, binary(32_000)) for _ in range(9)] == [200] * 9
        stalled.sendall(request[-1:])
        assert status_on(stalled) == 200


def test_only_the_stalled_upload_that_is_in_the_way_is_ended(stage):
    service, request = stage(max_body_mb=1, max_batch=10**6), binary(800_000)
    with service.connect(request[:999]) as harmless, service.connect(request[:-1]) as stalled:
        while not select.select([stalled], [], [], 0)[0]:  # until its bytes are in, others pass it
            assert status_of(service, request) == 200
        status, content = answer_on(stalled)
        assert status == 408 and "stalled" in content["error"]
        harmless.sendall(request[999:])
        assert status_on(harmless) == 200


@pytest.mark.parametrize("leaves", [False, True])
def test_the_line_is_bounded_and_its_time_is_not_the_clients(stage, leaves):
    service, request = stage(max_body_mb=0.01, max_queue=2, client_seconds=1), binary(8000)
    service.released.clear()
    with service.connect(request) as first:
        wait_for(lambda: service.calls == 1)
        with service.connect(request[:999]) as second, service.connect(request) as third:
            wait_for(lambda: waiting(service) == 2)
            with service.connect(request) as refused:
                status, content = answer_on(refused)
            assert status == 503 and "limit of 2" in content["error"]
            if leaves:
                second.close()
            else:
                assert status_of(service, head(9)) == 408  # so more than a client's time has passed
                second.sendall(request[999:])
            service.released.set()
            assert {status_on(client) for client in [first, third, second][: 3 - leaves]} == {200}
