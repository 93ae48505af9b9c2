"""Stands in for the part of pyACL that names the chip and describes a loaded model."""

from types import SimpleNamespace

from standin_control import settings


def get_soc_name():
    return settings()["soc"]


def _questions(side):
    def ports(model):
        return getattr(model, f"{side}s")

    def dims(model, index):
        port = ports(model)[index]
        return {"name": port.name, "dimCount": len(port.shape), "dims": port.shape}, 0

    return {
        f"get_num_{side}s": lambda model: len(ports(model)),
        f"get_{side}_name_by_index": lambda model, index: ports(model)[index].name,
        f"get_{side}_data_type": lambda model, index: ["float32", "float16"].index(
            ports(model)[index].dtype.name
        ),
        f"get_{side}_dims": dims,
    }


mdl = SimpleNamespace(**_questions("input"), **_questions("output"))
