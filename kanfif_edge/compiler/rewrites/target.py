"""What a rewrite is for. The same function has a different best form on each kind of processor."""

from typing import Literal, NamedTuple

Pooling = Literal["matmul", "two-stage"]


class Target(NamedTuple):
    npu: bool
    pooling: Pooling = "matmul"


CPU = Target(npu=False)
