"""Stands in for ais_bench's InferSession of 2023, 2024 or 2025, with the habits that matter to a caller."""

import enum
import os
import re
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import standin_chip as chip
from standin_control import settings

dtype = enum.Enum("dtype", {"float32": 0, "float16": 1})
_copy_times = []


class MemorySummary:
    @staticmethod
    def get_h2d_time_list():
        return _copy_times

    @staticmethod
    def reset():
        _copy_times.clear()


def _describe(ports):
    return [
        SimpleNamespace(
            name=port.name,
            datatype=dtype[port.dtype.name],
            format=0,
            shape=port.shape,
            size=port.size,
            realsize=port.size,
        )
        for port in ports
    ]


def _complain(words):
    """ACL's status is discarded, and the cause is only printed."""
    os.write(1, b"[ERROR] %s\n" % words)


def _remembering(infer):
    answers = {}

    def remembered(feeds):
        key = tuple([feed.item(feed.size // part) for feed in feeds for part in (2, 3, 5, 7)])
        if key not in answers:
            answers[key] = infer(feeds)
        return answers[key]

    return remembered


class _Session:
    def __init__(self, device_id, model_path, acl_json_path=None, debug=False, loop=1):
        if not isinstance(model_path, str) or not isinstance(device_id, int):
            raise TypeError("__init__(): incompatible constructor arguments")
        if settings()["instant"]:
            self.infer = _remembering(self.infer)
        chip.init("ais_bench")
        chip.set_device(device_id)
        # Native code prints this, so replacing sys.stdout does not catch it.
        os.write(1, b"[INFO] acl init success\n")
        try:
            self._model, self._times = chip.Model(model_path), []
        except chip.AclError:
            _complain(b"load model from file failed")
            raise RuntimeError("[1][ACL: invalid parameter]") from None

    def get_inputs(self):
        return _describe(self._model.inputs)

    def get_outputs(self):
        return _describe(self._model.outputs)

    def _execute(self, feeds):
        for feed in feeds:
            if type(feed) is not np.ndarray:
                raise RuntimeError(f"type:{type(feed)} invalid")
        if [feed.nbytes for feed in feeds] != [port.size for port in self._model.inputs]:
            raise RuntimeError("[-1][ACL: general failure]")
        _copy_times.extend(time.monotonic() for _ in feeds)
        self._times.append(time.monotonic())
        try:
            return self._model.execute([chip.raw_bytes(feed) for feed in feeds])
        except chip.AclError:
            _complain(b"execute model failed, modelId is 1")
            raise RuntimeError("[-1][ACL: general failure]") from None


class _Session2023(_Session):
    def infer(self, feeds, mode="static", custom_sizes=100000):
        return self._execute(feeds)

    def sumary(self):
        return SimpleNamespace(exec_time_list=self._times)

    def reset_sumaryinfo(self):
        self._times.clear()

    def finalize(self):
        self._model.unload()
        chip.finalize()


class _Session2024(_Session):
    def infer(self, feeds, mode="static", custom_sizes=100000, out_array=True):
        return self._execute([np.require(feed, requirements="C") for feed in feeds])

    def summary(self):
        return SimpleNamespace(exec_time_list=[(start, start) for start in self._times])

    def reset_summaryinfo(self):
        self._times.clear()

    def free_resource(self):
        self._model.unload()

    @staticmethod
    def finalize():
        chip.finalize()


class _Session2025(_Session2024):
    def __init__(self, device_id, model_path, **options):
        path = Path(model_path).absolute()
        status = path.stat()
        owned = status.st_uid == os.geteuid() or status.st_gid in os.getgroups()
        plain = re.fullmatch(r"[A-Za-z0-9_/.-]+\.om", str(path))
        if not plain or not owned or path.is_symlink() or status.st_mode & 0o022:
            raise ValueError("The path string is illegal. Please check.")
        super().__init__(device_id, model_path, **options)


InferSession = {2023: _Session2023, 2024: _Session2024, 2025: _Session2025}[settings()["year"]]
