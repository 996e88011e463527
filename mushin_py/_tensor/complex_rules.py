"""Which operations take complex numbers. All others refuse, since most would give some wrong number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import from_parts, magnitude, parts, refusal

_AS_WRITTEN: Final = frozenset(
    """
    add sub mul div pow neg copy square reciprocal sqrt rsqrt exp log sin cos eq ne where astype real imag
    conj angle sum mean prod any all trace matmul gemm einsum outer index take_along_axis at_set at_add
    scatter_add reshape flatten squeeze unsqueeze transpose permute broadcast_to flip tril triu pad
    pad_to_match chunk split repeat_interleave extract_diag embed_diag concat stack roll tile unfold meshgrid
    """.split()  # noqa: SIM905
)
#: From the operation on real numbers, a complex operand and the operation's parameters, to the result.
_RULES: Final[dict[str, Callable[..., Value]]] = {
    "abs": lambda _, z: magnitude(z),
    "norm": lambda norm, z: norm(magnitude(z)),
    "var": lambda variance, z: each.add(*map(variance, parts(z))),
    "std": lambda deviation, z: magnitude(from_parts(*map(deviation, parts(z)))),
    "cumsum": lambda sums, z: from_parts(*map(sums, parts(z))),
    "isnan": lambda test, z: each.bitwise_or(*map(test, parts(z))),
    "isinf": lambda test, z: each.bitwise_or(*map(test, parts(z))),
    "isfinite": lambda test, z: each.bitwise_and(*map(test, parts(z))),
}


def require_complex_rule(name: str) -> None:
    if name not in _AS_WRITTEN and name not in _RULES:
        raise refusal(name)


def applied_to_complex(name: str, function: Callable[..., Value], z: Value, *parameters: Any) -> Value:
    require_complex_rule(name)
    return _RULES[name](lambda x: function(x, *parameters), z) if name in _RULES else function(z, *parameters)
