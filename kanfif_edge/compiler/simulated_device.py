"""The back end of the devices `sim` and `sim-flush`. The runtime finds it through its table of devices."""

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.compiler.simulator import open_simulator
from kanfif_edge.runtime.devices import Device
from kanfif_edge.runtime.runner import Runner


def open_simulated(bundle: Bundle, device: Device, threads: int) -> Runner:
    return open_simulator(bundle.onnx_path(device.form).read_bytes(), device.kind == "sim-flush", threads)
