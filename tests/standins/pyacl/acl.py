"""Stands in for pyACL. Handles are integers, memory is real, and a failure is only a number.

Where the real one would corrupt memory, this one raises. Whatever is still held at `finalize` is recorded as
the event `leak`.
"""

import ctypes
import itertools
import threading
from collections import Counter
from functools import wraps
from types import SimpleNamespace

import standin_chip as chip
from standin_control import record, settings

standin_calls = Counter()
_held, _memory, _numbers, _thread = {}, {}, itertools.count(1 << 20), threading.local()


def standin_handle(kind, content=None):
    number = next(_numbers)
    _held[kind, number] = content
    return number


def _call(function, paired=False):
    """Returns the status, after the result if `paired`."""

    @wraps(function)
    def call(*arguments):
        standin_calls[function.__name__] += 1
        if any(type(each) not in (int, str) for each in arguments):
            raise TypeError("args parse failed")
        try:
            result, status = function(*arguments), 0
        except chip.AclError as error:
            result, status = 0, error.status
        return (result, status) if paired else status

    return call


def _destroyer(kind):
    def destroy(number):
        del _held[kind, number]

    return _call(destroy)


def _require_context():
    if ("context", getattr(_thread, "context", None)) not in _held:
        raise chip.AclError(107002)


def get_soc_name():
    return settings()["soc"]


@_call
def init():
    chip.init("acl")


@_call
def finalize():
    if _held or _memory:
        record("leak")
    chip.finalize()


def _set_device(index):
    chip.set_device(index)
    _held["device", index] = None


def _create_context(index):
    _thread.context = standin_handle("context", _held["device", index])
    return _thread.context


def _malloc(size, policy):
    _require_context()
    if size <= 0 or policy not in (0, 1, 2):
        raise chip.AclError(100000)
    block = ctypes.create_string_buffer(b"\x7f" * size, size)
    _memory[ctypes.addressof(block)] = block
    return ctypes.addressof(block)


def _free(address):
    _require_context()
    del _memory[address]


def _memcpy(target, room, source, count, kind):
    _require_context()
    direction = (
        3
        if settings()["run_mode"] == 0
        else {(True, False): 1, (False, True): 2}.get((target in _memory, source in _memory))
    )
    if count > room or kind != direction:
        raise chip.AclError(107000)
    assert all(count <= len(_memory[address]) for address in (target, source) if address in _memory)
    ctypes.memmove(target, source, count)


def _load(path):
    _require_context()
    try:
        return standin_handle("model", chip.Model(path.encode().decode()))
    except OSError:
        raise chip.AclError(145002) from None


def _unload(model):
    _held.pop(("model", model)).unload()


def _get_desc(description, model):
    _held["description", description].append(_held["model", model])


def _add_buffer(dataset, buffer):
    _held["dataset", dataset].append(buffer)
    return dataset


def _execute(number, inputs, outputs):
    _require_context()
    model = _held["model", number]
    sources, targets = (
        [_memory[_held["buffer", buffer][0]] for buffer in _held["dataset", each]]
        for each in (inputs, outputs)
    )
    if (len(sources), len(targets)) != (len(model.inputs), len(model.outputs)):
        raise chip.AclError(145000)
    for target, output in zip(targets, model.execute([source.raw for source in sources])):
        target.raw = output.tobytes()


def _questions(side):
    def ports(description):
        return getattr(_held["description", description][0], f"{side}s")

    def dims(description, index):
        port = ports(description)[index]
        return {"name": port.name, "dimCount": len(port.shape), "dims": port.shape}, 0

    def data_type(description, index):
        return ["float32", "float16"].index(ports(description)[index].dtype.name)

    return {
        f"get_num_{side}s": lambda description: len(ports(description)),
        f"get_{side}_name_by_index": lambda description, index: ports(description)[index].name,
        f"get_{side}_size_by_index": lambda description, index: ports(description)[index].size,
        f"get_{side}_data_type": data_type,
        f"get_{side}_dims": dims,
    }


def create_data_buffer(address, size):
    return standin_handle("buffer", (address, size))


destroy_data_buffer = _destroyer("buffer")
rt = SimpleNamespace(
    set_device=_call(_set_device),
    reset_device=_destroyer("device"),
    create_context=_call(_create_context, paired=True),
    destroy_context=_destroyer("context"),
    get_run_mode=lambda: (settings()["run_mode"], 0),
    malloc=_call(_malloc, paired=True),
    free=_call(_free),
    memcpy=_call(_memcpy),
)
mdl = SimpleNamespace(
    load_from_file=_call(_load, paired=True),
    unload=_call(_unload),
    create_desc=lambda: standin_handle("description", []),
    get_desc=_call(_get_desc),
    destroy_desc=_destroyer("description"),
    create_dataset=lambda: standin_handle("dataset", []),
    add_dataset_buffer=_call(_add_buffer, paired=True),
    destroy_dataset=_destroyer("dataset"),
    execute=_call(_execute),
    **_questions("input"),
    **_questions("output"),
)
