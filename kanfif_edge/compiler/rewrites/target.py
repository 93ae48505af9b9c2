"""What a rewrite is for. The same function has a different best form on each kind of processor."""

from typing import Literal, NamedTuple

Pooling = Literal["matmul", "two-stage"]
SplineForm = Literal["bases", "powers", "recursion"]


class Target(NamedTuple):
    npu: bool
    pooling: Pooling = "matmul"
    splines: SplineForm | None = None  # by default, the cheapest that is well conditioned
    fused: bool = True  # False keeps KAN-FIF's branches in operators of their own
    rewritten: bool = True  # False for the model as it was written, which is a baseline
    respanned: bool = True  # False keeps a polynomial basis as it was written


CPU = Target(npu=False)
