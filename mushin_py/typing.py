"""Names for writing shapes: dimension variables, and arithmetic on sizes.

```
def tokens(x: Tensor[B, T, D]) -> Tensor[Mul[B, T], D]: ...
```

The arithmetic is checked by the mypy plugin and by `checked`. To other checkers it is an unknown size.
"""

from typing import Any, Literal, TypeAlias, TypeVar, TypeVarTuple

from typing_extensions import TypeAliasType

__all__ = [
    "Add",
    "B",
    "Batch",
    "C",
    "D",
    "Dim",
    "Div",
    "E",
    "H",
    "K",
    "M",
    "Mul",
    "N",
    "S",
    "Shape",
    "Sub",
    "T",
    "V",
    "W",
]

Dim: TypeAlias = Literal[0] | int
"""The bound of a dimension variable. The literal in it stops mypy from widening `784` to `int`."""

B = TypeVar("B", bound=Dim)
C = TypeVar("C", bound=Dim)
D = TypeVar("D", bound=Dim)
E = TypeVar("E", bound=Dim)
H = TypeVar("H", bound=Dim)
K = TypeVar("K", bound=Dim)
M = TypeVar("M", bound=Dim)
N = TypeVar("N", bound=Dim)
S = TypeVar("S", bound=Dim)
T = TypeVar("T", bound=Dim)
V = TypeVar("V", bound=Dim)
W = TypeVar("W", bound=Dim)

Batch = TypeVarTuple("Batch")
"""Any number of leading axes: `Tensor[*Batch, D]`."""
Shape = TypeVarTuple("Shape")
"""A whole shape: `Tensor[*Shape]`."""

_Left = TypeVar("_Left")
_Right = TypeVar("_Right")

Add = TypeAliasType("Add", Any, type_params=(_Left, _Right))
"""`Add[A, B]` is the size `a + b`."""
Sub = TypeAliasType("Sub", Any, type_params=(_Left, _Right))
"""`Sub[A, B]` is the size `a - b`."""
Mul = TypeAliasType("Mul", Any, type_params=(_Left, _Right))
"""`Mul[A, B]` is the size `a * b`."""
Div = TypeAliasType("Div", Any, type_params=(_Left, _Right))
"""`Div[A, B]` is the size `a // b`."""
