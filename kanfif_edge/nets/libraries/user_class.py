"""Builds the class that `--module` names, and fills it from a checkpoint."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.nets.state import extra_state_of, read_checkpoint, state_of

_NAME = "kanfif_edge_user_module"
_FORM = "Write it as net.py:Net, or with plain arguments as 'net.py:Net([4, 8, 1], grid=5)'"


@contextmanager
def restored_class(named: str, path: Path, prefix: str | None) -> Iterator[nn.Module]:
    """`named` is FILE.py:NAME, of a class, a function or a module. It can import its neighbours meanwhile."""
    file, _, expression = named.partition(".py:")
    source = Path(f"{file}.py")
    if not expression:
        raise InputError(f"--module {named} does not name both a file and a class. {_FORM}.")
    if not source.is_file():
        raise InputError(f"--module names {source}, which is not a file. Check the path.")
    checkpoint, stem = read_checkpoint(path), f"{prefix.rstrip('.')}." if prefix else ""
    state = {**state_of(checkpoint, path), **extra_state_of(checkpoint)}
    folder, before = str(source.resolve().parent), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        module = _built(source, expression)
        try:
            module.load_state_dict(
                {key[len(stem) :]: each for key, each in state.items() if key.startswith(stem)}
            )
        except Exception as error:  # a class can have loading hooks of its own
            raise InputError(
                f"{path} does not fit {named}. {' '.join(str(error).split())[:600]} "
                "Build the class as it was trained, or name the keys' common start with --prefix."
            ) from error
        yield module
    finally:
        sys.path.remove(folder)
        # Another conversion's neighbours may have the same names.
        for name in set(sys.modules) - before:
            if name == _NAME or Path(folder, name.partition(".")[0]) in _homes(sys.modules[name]):
                del sys.modules[name]


def _homes(module: ModuleType) -> list[Path]:
    file = vars(module).get("__file__")
    return [Path(file).with_suffix(""), *Path(file).parents] if isinstance(file, str) else []


def _built(source: Path, expression: str) -> nn.Module:
    try:
        parsed = ast.parse(expression.strip(), mode="eval").body
        call = parsed if isinstance(parsed, ast.Call) else ast.Call(parsed, [], [])
        args = [ast.literal_eval(each) for each in call.args]
        kwargs = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError):
        raise InputError(f"--module cannot read {expression!r}. {_FORM}.") from None
    name, namespace = ast.unparse(call.func), ModuleType(_NAME)
    namespace.__file__, sys.modules[_NAME] = str(source), namespace
    try:
        exec(compile(source.read_bytes(), source, "exec"), vars(namespace))
    except (Exception, SystemExit) as error:  # users' code can raise anything
        raise InputError(
            f"Running {source} fails with {error!r}. Mend it, and put any training or parsing of arguments "
            'under `if __name__ == "__main__":`.'
        ) from error
    if name not in vars(namespace):
        classes = [
            key
            for key, each in vars(namespace).items()
            if isinstance(each, type) and each.__module__ == _NAME
        ]
        raise InputError(f"{source} does not define {name}. Its classes are: {', '.join(classes) or 'none'}.")
    made = vars(namespace)[name]
    try:
        made = made if isinstance(made, nn.Module) else made(*args, **kwargs)
    except Exception as error:
        raise InputError(f"Building {name} fails with {error!r}. {_FORM}.") from error
    if not isinstance(made, nn.Module):
        raise InputError(
            f"{name} gives a {type(made).__name__}, and no torch.nn.Module. Name the model's class."
        )
    return made
