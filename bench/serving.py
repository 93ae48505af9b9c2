"""The daemon over HTTP: round trips beside mosec and the plain export, memory, idle CPU and time to ready."""

import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from tritonclient.http import InferenceServerClient, InferInput

from bench import subjects
from bench.timing import interleaved, show
from kanfif_edge.bundle.folder import CPU_GRAPH, Bundle
from tests.daemons import Daemon, wait_for


def poster(port, path, body, headers=()):
    """Posts `body` on one kept-alive connection. Both servers are timed through this same client."""
    client = socket.create_connection(("127.0.0.1", port))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", ""]
    request = "\r\n".join(lines).encode() + body

    def post():
        client.sendall(request)
        head, _, content = client.recv(1 << 16).partition(b"\r\n\r\n")
        length = int(head.lower().partition(b"\ncontent-length:")[2].split()[0])
        if len(content) < length:
            content += client.recv(length - len(content), socket.MSG_WAITALL)
        assert head[9:12] == b"200", content
        return content

    return post


def tensors(inputs, binary=True):
    return [InferInput(name, x.shape, "FP32").set_data_from_numpy(x, binary) for name, x in inputs.items()]


def daemon_poster(daemon, inputs, binary=True):
    body, length = InferenceServerClient.generate_request_body(tensors(inputs, binary))
    headers = [f"Inference-Header-Content-Length: {length}"] if binary else []
    return poster(daemon.port, "/v2/models/kanfif/infer", body, headers)


@contextmanager
def mosec(graph, feeds):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--address", "127.0.0.1", "--port", str(port), "--log-level", "error", "--timeout", "60000"]
    environment = {**os.environ, "GRAPH": str(graph)}
    server = subprocess.Popen([sys.executable, "-m", "bench.mosec_peer", *options], env=environment)

    def connected():
        assert server.poll() is None, "mosec has stopped"
        with suppress(ConnectionError):
            return poster(port, "/inference", b"".join(feed.tobytes() for feed in feeds))

    try:
        yield wait_for(connected, "mosec")
    finally:
        server.terminate()
        server.wait()


def round_trips(daemon, task, rounds):
    inputs, batch = task.example_inputs(1, seed=7), task.example_inputs(32, seed=8)
    feeds = task.encode(inputs)[0]
    session, named = subjects.plain_session(subjects.plain_export()), dict(zip(task.graph_inputs, feeds))
    with (
        mosec(subjects.plain_export(), feeds) as peer,
        mosec(subjects.bundle() / CPU_GRAPH, feeds) as peer_with_our_graph,
        InferenceServerClient(daemon.address) as triton,
    ):
        ours, prepared = daemon_poster(daemon, inputs), tensors(inputs)
        theirs = task.decode(np.frombuffer(peer(), np.float32)[:, None], [()])
        assert np.allclose(np.frombuffer(ours()[-8:], np.float32), np.ravel(list(theirs.values())), atol=0.01)
        contenders = {
            "daemon, binary": ours,
            "mosec, plain export, raw bytes": peer,
            "mosec, our graph, raw bytes": peer_with_our_graph,
            "plain export, in process": lambda: session.run(None, named),
            "daemon, binary, through tritonclient": lambda: triton.infer("kanfif", prepared),
            "daemon, binary, 32 samples": daemon_poster(daemon, batch),
            "daemon, JSON": daemon_poster(daemon, inputs, binary=False),
        }
        seconds = interleaved(contenders, rounds)
    rows = [[name, 1e3 * each, each / seconds["daemon, binary"]] for name, each in seconds.items()]
    show("HTTP round trip, one sample unless stated", ["", "ms", "Times the first row"], rows)


def processes(daemon):
    parent = psutil.Process(daemon.process.pid)
    return [parent, *parent.children(recursive=True)]


def resident_mb(daemon):
    """Pages that the processes share count once for each."""
    return sum(process.memory_info().rss for process in processes(daemon)) / 1e6


def cpu_seconds(daemon):
    return sum(sum(process.cpu_times()[:4]) for process in processes(daemon))


def run(requests=100_000, idle_seconds=65, rounds=20, starts=5):
    bundle, starting = subjects.bundle(), []
    task = Bundle(bundle).task
    for start in range(starts):
        began = time.perf_counter()
        daemon = Daemon(bundle, subjects.scratch() / f"serving{start}").wait_until_ready()
        starting.append(time.perf_counter() - began)
        daemon.stop()
    daemon = Daemon(bundle, subjects.scratch() / "serving").wait_until_ready()
    try:
        before = cpu_seconds(daemon)
        time.sleep(idle_seconds)  # long enough to take in a full check
        idle = 100 * (cpu_seconds(daemon) - before) / idle_seconds
        post, memory = daemon_poster(daemon, task.example_inputs(1, seed=7)), []
        for count in (requests // 100, requests - requests // 100):
            for _ in range(count):
                post()
            memory.append(resident_mb(daemon))
        round_trips(daemon, task, rounds)
        rows = [
            ["Start to ready, with a new state folder, s", statistics.median(starting), "under 3"],
            ["Idle CPU, % of a core", idle, "under 1"],
            [f"Memory of all processes after {requests // 100:,} requests, MB", memory[0], "under 200"],
            [f"After {requests:,}", memory[1], "the same"],
            ["After the 32-sample and JSON requests too", resident_mb(daemon), "under 200"],
        ]
        show("The daemon's footprint", ["", "Measured", "Target"], rows)
    finally:
        daemon.stop()
