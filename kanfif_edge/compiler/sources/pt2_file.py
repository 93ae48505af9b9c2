"""Reads what `torch.export.save` wrote, without running any code in it.

`torch.export.load` unpickles, evaluates expressions and turns names into Python source. So it is given a copy
of the archive that holds only raw tensors and a graph of ATen's operators, with plain names.
"""

import ast
import io
import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_unflatten

from kanfif_edge.compiler.export import quietly, to_onnx
from kanfif_edge.compiler.sources.graph_file import GraphFile
from kanfif_edge.compiler.sources.onnx_file import normalised
from kanfif_edge.errors import InputError
from kanfif_edge.nets.signature import named_leaves
from kanfif_edge.report.text import printable

_MEMBERS = re.compile(
    r"archive_(format|version)|byteorder|\.data/\w+|models/model\.json|data/sample_inputs/model\.pt"
    r"|data/(weights/weight|constants/tensor)_\d+|data/(weights|constants)/model_\w+_config\.json"
)
_OPERATORS = re.compile(
    r"torch\.ops\.(aten|prims)\.(?!from_file|__[a-z]+__\.__)\w+\.(?!__)\w+|torch\.sym_[a-z]+|math\.(ceil|floor|trunc)"
    r"|_operator\.(add|sub|mul|floordiv|truediv|mod|neg|pow|eq|ne|lt|le|gt|ge|and_|or_|getitem)"
    r"|torch\.ops\.higher_order\.wrap_with_(set_grad_enabled|autocast)"
)
_PLAIN = re.compile(r"[\w.+-]*")
_NEVER_SOURCE = ("as_string", "as_strings", "metadata")
_CONTAINERS = (
    None,
    "builtins.tuple",
    "builtins.list",
    "builtins.dict",
    "collections.OrderedDict",
    "collections.namedtuple",
)
_REMEDY = "Export the model to ONNX, or convert its checkpoint with --module FILE.py:CLASS."


class _Code(Exception):
    """Part of the archive could run code."""


def read_pt2_file(path: Path) -> GraphFile:
    try:
        with quietly():
            program = torch.export.load(_inert_copy(path))
    except _Code as error:
        raise InputError(
            f"{path} holds code or objects ({printable(error)[:120]}), which are never run. {_REMEDY}"
        ) from None
    except Exception as error:  # another release's archive can make torch raise nearly anything
        raise InputError(
            f"{path} is a .pt2 that this PyTorch cannot read: {printable(error)[:200]}. {_REMEDY}"
        ) from error
    signature = program.graph_signature
    if any(each.kind == OutputKind.BUFFER_MUTATION for each in signature.output_specs) or any(
        node.target == torch.ops.aten.dropout.default and node.args[1] and node.args[2]
        for node in program.graph.nodes
    ):
        raise InputError(f"{path} was exported in training mode. Call model.eval(), and export it again.")
    names = [each.arg.name for each in signature.input_specs if each.kind == InputKind.USER_INPUT]
    if not all(isinstance(each, str) for each in signature.user_inputs):
        raise InputError(f"{path} takes an argument that is no tensor. Export it with tensors alone.")
    # Each output's place stands in for it, to find the names that a live module's outputs would have.
    places = dict(
        named_leaves(tree_unflatten(range(len(signature.user_outputs)), program.call_spec.out_spec))
    )
    places = {name: at for name, at in places.items() if isinstance(signature.user_outputs[at], str)}
    weights = {**program.state_dict, **program.constants}

    def run(arrays: Sequence[np.ndarray]) -> Sequence[Any]:
        given = dict(zip(names, map(torch.tensor, arrays)))
        arguments = (
            given[each.arg.name] if each.target is None else weights[each.target]
            for each in signature.input_specs
        )
        with torch.no_grad():
            outputs = tree_leaves(program.graph_module(*arguments))[-len(signature.user_outputs) :]
        return [outputs[at].numpy() for at in places.values()]

    try:
        model = to_onnx(program, names, None)
    except Exception as error:
        raise InputError(
            f"{path} cannot be lowered to a static graph: {printable(error.__cause__ or error)[:300]}."
        ) from error
    if len(model.graph.outputs) == len(signature.user_outputs):  # None and numbers have outputs too
        model.graph.outputs[:] = [model.graph.outputs[at] for at in places.values()]
    for value, name in zip(model.graph.outputs, places):
        value.name = name
    return GraphFile(normalised(model), run)


def _inert_copy(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as inert:
        for member in archive.namelist():
            name = member.partition("/")[2]
            if name.startswith("extra/") or member.endswith("/"):
                continue
            if not _MEMBERS.fullmatch(name):
                raise _Code(name)
            content = archive.read(member)
            if name.endswith(".json"):
                content = json.dumps(_checked(json.loads(content), "")).encode()
            elif name.endswith(".pt") and content:
                try:
                    torch.load(io.BytesIO(content), weights_only=True)
                except Exception:  # which is when torch would try again, and unpickle anything
                    raise _Code(name) from None
            inert.writestr(f"model/{name}", content)
    copy.seek(0)
    return copy


def _checked(value: Any, key: str) -> Any:
    """`value`, which stands under `key` in the archive's JSON, without its guards."""
    if key == "guards_code":
        return []
    if key in _NEVER_SOURCE:
        return value
    if isinstance(value, dict):
        return {_checked(name, ""): _checked(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_checked(each, key) for each in value]
    if key == "use_pickle" and value:
        raise _Code("a pickled tensor")
    if isinstance(value, str) and not _is_inert(value, key):
        raise _Code(value)
    return value


def _is_inert(text: str, key: str) -> bool:
    if key in ("target", "as_operator"):
        return bool(_OPERATORS.fullmatch(text))
    if key == "expr_str":
        return all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval").body)))
    if key in ("in_spec", "out_spec"):
        return not text or _is_plain_tree(json.loads(text)[1])
    return bool(_PLAIN.fullmatch(text))


def _is_arithmetic(node: ast.AST) -> bool:
    """As SymPy writes a size: Mul(Integer(2), Symbol('s0', positive=True))."""
    if isinstance(node, ast.Name):
        return node.id[0].isupper() or node.id in ("true", "false", "oo", "int_oo", "floor", "ceiling")
    if isinstance(node, ast.Constant):
        return bool(re.fullmatch(r"[a-z]+\d+|[\d.e+-]+|True|False", str(node.value)))
    return isinstance(node, ast.Call | ast.keyword | ast.UnaryOp | ast.USub | ast.Load)


def _is_plain_tree(spec: dict[str, Any]) -> bool:
    context = spec["context"] or ""
    return (
        spec["type"] in _CONTAINERS
        and bool(re.fullmatch(r'[\w ,."\[\]-]*', context))
        and all(map(_is_plain_tree, spec["children_spec"]))
    )
