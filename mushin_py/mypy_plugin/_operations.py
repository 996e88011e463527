"""Which rule gives the shape of which operation.

An operation whose annotations already tell its shape, such as `relu`, needs no line here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from mushin_py import _shapes as shapes
from mushin_py._shapes import Index, Shape, Size
from mushin_py.mypy_plugin._calls import Rule


class BoundRule(NamedTuple):
    """A rule, and those of its arguments that do not come from the call."""

    rule: Rule
    fixed: dict[str, object]


def uses(rule: Rule, /, **fixed: object) -> BoundRule:
    """One line of a table."""
    return BoundRule(rule, fixed)


def _reflected(right: Shape, left: Shape, rule: Rule) -> object:
    return rule(left, right)


def _elementwise(name: str) -> Rule:
    def rule(a: Shape, b: Shape) -> Shape:
        return shapes.broadcast(a, b, name)

    return rule


def _copy(data: Shape) -> Shape:
    return shapes.limit_rank(data)


def _clamp(x: Shape, min: Shape = (), max: Shape = ()) -> Shape:
    shapes.broadcast_to(min, *x)
    return shapes.broadcast_to(max, *x)


def _rows(x: Shape) -> Shape:
    return shapes.index(x, [shapes.UNKNOWN])


def _index(x: Shape, key: Sequence[Index]) -> Shape:
    return shapes.index(x, shapes.mask_axes(x, key))


def _randint(low: Size, high: Size, shape: Sequence[Size] = ()) -> Shape:
    if high <= low:
        raise shapes.refuse(f"draw from {low} up to {high}", "the range is empty")
    return shapes.create(*shape)


def _gamma(concentration: Shape, scale: Shape = (), shape: Sequence[Size] | None = None) -> Shape:
    return shapes.draws(concentration, scale, shape)


def _beta(a: Shape, b: Shape, shape: Sequence[Size] | None = None) -> Shape:
    return shapes.draws(a, b, shape)


def _linspace(num: Size = 50) -> Shape:
    return shapes.create(num)


def _assign(x: Shape, value: Shape) -> Shape:
    return shapes.same(value, x, "assign {} to {}")


def _backward(x: Shape, cotangent: Shape | None = None) -> Shape:
    return x if cotangent is None else shapes.same(x, cotangent, "differentiate {} with a cotangent of {}")


_OPERATORS: Final = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_BINARY: Final = {name: _elementwise(name) for name in _OPERATORS} | {"matmul": shapes.matmul}
_REDUCTIONS: Final = ("sum", "prod", "mean", "var", "std", "norm", "logsumexp", "any", "all")
_NAMESAKES: Final = (
    "assert_shape broadcast_to chunk cumsum embed_diag extract_diag flatten flip item pad pad_to_match "
    "permute repeat_interleave reshape split squeeze take_along_axis topk trace transpose unsqueeze "
    "median nonzero one_hot quantile roll tile unfold"
)
_FUNCTION_NAMESAKES: Final = (
    "arange bincount categorical concat einsum eye gemm meshgrid outer scatter_add searchsorted stack where"
)

METHODS: Final[dict[str, BoundRule]] = {
    **{f"__{name}__": uses(rule) for name, rule in _BINARY.items()},
    **{f"__r{name}__": uses(_reflected, rule=rule) for name, rule in _BINARY.items()},
    **{f"__{name}__": uses(_elementwise(name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: uses(shapes.reduce, name=name) for name in _REDUCTIONS},
    **{name: uses(shapes.extremum, name=name) for name in ("max", "min", "argmax", "argmin")},
    **{name: uses(shapes.along, name=name) for name in ("softmax", "log_softmax", "sort", "argsort")},
    **{name: uses(getattr(shapes, name)) for name in _NAMESAKES.split()},
    **dict.fromkeys(("tril", "triu"), uses(shapes.triangle)),
    **dict.fromkeys(("__float__", "__int__"), uses(shapes.item)),
    "__getitem__": uses(_index),
    "__iter__": uses(_rows),
    "assign": uses(_assign),
    "backward": uses(_backward),
    "clamp": uses(_clamp),
    "cumprod": uses(shapes.cumsum, name="cumprod"),
}

FUNCTIONS: Final[dict[str, BoundRule]] = {
    **dict.fromkeys(("Constant", "Variable", "Buffer"), uses(_copy)),
    **dict.fromkeys(("zeros", "ones", "full", "rand", "randn", "randperm"), uses(shapes.create)),
    **{name: uses(_elementwise(name)) for name in ("maximum", "minimum", "atan2", "logaddexp", "xlogy")},
    **{name: uses(getattr(shapes, name)) for name in _FUNCTION_NAMESAKES.split()},
    "linspace": uses(_linspace),
    "randint": uses(_randint),
    "beta": uses(_beta),
    "dirichlet": uses(shapes.dirichlet),
    "gamma": uses(_gamma),
    "poisson": uses(shapes.draws),
}
