"""Noticing where the tensor that stands in for an array does not do what that array would."""

from __future__ import annotations

from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from mushin_py._jit.arguments import is_array
from mushin_py._jit.usage import Usage, compares_on, operates_in_place, package_of
from mushin_py._tensor import ArrayInput

_VIEWS = frozenset({"__getitem__", "reshape", "T", "transpose", "squeeze"})
_SIZES = frozenset({"shape", "ndim", "size", "__len__", "__repr__", "__format__"})
_WRAPPING = frozenset({"__sub__", "__rsub__", "__neg__", "__invert__"})
_GROWING = frozenset({"__add__", "__radd__", "__mul__", "__rmul__", "__pow__", "__matmul__", "__lshift__"})
#: PyTorch has other defaults, arguments or results for these.
_OTHER_IN_PYTORCH = frozenset({"std", "var", "transpose", "split", "repeat", "sort", "median", "quantile"})
_SAME_FOR_A_COLUMN = frozenset({"sum", "mean", "min", "max", "cumsum", "argmax", "argmin"})
_SAME_IN_PANDAS = _SIZES | {"abs", "round", "clip", "T", "astype"}
#: The types of arrays that a tensor keeps.
_KEPT = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64", "bool", "complex64", "complex128")))


class Origin(NamedTuple):
    """What an array argument was, as far as it matters to a recording."""

    package: str
    name: str
    #: Its NumPy type, if the tensor has a wider one.
    narrow: np.dtype[Any] | None
    #: Equal for tables with the same labels.
    labels: int


def origins_of(given: list[Any]) -> list[Origin | None]:
    """For each leaf of the arguments."""
    kinds: list[type] = list(map(type, given))
    return [_origin(leaf, given) if is_array(kind) else None for leaf, kind in zip(given, kinds, strict=True)]


def _origin(array: Any, given: list[Any]) -> Origin:
    kind, dtype = type(array), getattr(array, "dtype", None)
    package = "torch" if hasattr(kind, "detach") else "pandas" if hasattr(kind, "iloc") else None
    if package == "torch":
        dtype = np.dtype(name) if (name := str(dtype).removeprefix("torch.")) in np.sctypeDict else None
    narrow = dtype if isinstance(dtype, np.dtype) and dtype.newbyteorder("=") not in _KEPT else None
    labels = next(at for at, other in enumerate(given) if _align(array, other)) if package == "pandas" else -1
    return Origin(package or package_of(kind.__module__), kind.__name__, narrow, labels)


def _align(table: Any, other: Any) -> bool:
    return type(other) is type(table) and all(
        a.equals(b) for a, b in zip(table.axes, other.axes, strict=True)
    )


class _StandIn(NamedTuple):
    tensor: object
    origin: Origin
    #: Whether it has the caller's own memory in a plain call, and whether it is no argument after all.
    is_view: bool
    is_fed: bool


class Difference(NamedTuple):
    line: str
    message: str
    is_fatal: bool


class ArrayWatch:
    """It is told of each call of a Python function, and looks at those that the user's code makes on them."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self.origins: dict[int, _StandIn] = {}
        self.differences: list[Difference] = []
        #: Whether an array from an attribute or a global was used in a way that only the real one suits.
        self.has_misused_fed = False
        #: The method whose result is awaited.
        self.pending: FrameType | None = None
        self._call: tuple[_StandIn, str, str]
        #: That call is `255 - image`, which cannot wrap around.
        self._inverts = False

    def add(self, tensor: object, origin: Origin, is_fed: bool) -> None:
        self.origins[id(tensor)] = _StandIn(tensor, origin, True, is_fed)

    def called(self, frame: FrameType) -> None:
        code, caller = frame.f_code, frame.f_back
        if self.pending or code.co_varnames[:1] != ("self",) or caller is None:
            return
        # A decorator's wrapper only passes its arguments on.
        while not caller.f_code.co_argcount and not self._usage.is_users(caller.f_globals) and caller.f_back:
            caller = caller.f_back
        if not self._usage.is_users(caller.f_globals) or self._usage.is_users(frame.f_globals):
            return
        if (own := self.origins.get(id((given := frame.f_locals).get("self")))) is None:
            return
        method, line = code.co_name, f"{caller.f_code.co_filename}:{caller.f_lineno}"
        self.pending, self._call = frame, (own, method, line)
        (package, name, narrow, labels), is_special = own.origin, method.startswith("__")
        self._inverts = (
            method == "__rsub__"
            and narrow == np.uint8
            and type(given.get("other")) is int
            and given["other"] == 255
        )
        self.has_misused_fed |= own.is_fed and not (is_special or method in _VIEWS or method in _SIZES)
        if own.is_view and not method.startswith("__r") and operates_in_place(caller.f_code, caller.f_lasti):
            self._note(
                "changes an array argument in place, but only has a copy, so the caller's stays as it was: "
                "write `x = x / 2` and not `x /= 2`, and return the result"
            )
        elif method == "sort" and package == "numpy":
            self._note("sorts an array argument, which a tensor does not do in place: do that outside")
        elif method == "dtype" and (narrow or compares_on(caller.f_code, caller.f_lineno)):
            self._note(
                "looks at the `dtype` of an array argument, and sees that of a tensor, such as mu.int32 for "
                "uint8: look at it outside, and pass the outcome"
            )
        elif package == "pandas":
            other = self.origins.get(id(given.get("other")))
            is_same = method in _SAME_IN_PANDAS or (name != "DataFrame" and method in _SAME_FOR_A_COLUMN)
            is_same |= is_special and method not in ("__getitem__", "__iter__")
            if not is_same or (other and other.origin.labels not in (labels, -1)):
                self._note(
                    f"uses `{method}` of a {name}, but gets a tensor in its place, which has no labels and "
                    "follows NumPy: do that outside, or pass `.to_numpy()`",
                    is_fatal=True,
                )
        elif (package == "torch" and _is_other_in_pytorch(method, given)) or (
            name == "matrix" and method in ("__mul__", "__pow__")
        ):
            self._note(
                f"uses `{method}` of a {package} {name}, but gets a mu.Constant in its place, for which that "
                "means something else: do that outside, or pass a mu.Constant"
            )

    def returned(self, result: Any) -> None:
        (own, method, _), self.pending = self._call, None
        if type(result) is not ArrayInput or id(result) in self.origins:
            return
        narrow = own.origin.narrow if result.dtype is own.tensor.dtype else None  # type: ignore[attr-defined]
        if narrow and narrow.kind in "iu":
            wraps = method in _WRAPPING and (narrow.kind == "u" or narrow.itemsize == 1) and not self._inverts
            if wraps or (method in _GROWING and narrow.itemsize == 1):
                self._note(
                    f"computes with a {narrow} array, which wraps around if it overflows, but not under jit: "
                    "convert it with `astype` first"
                )
        origin = own.origin._replace(narrow=narrow)
        self.origins[id(result)] = _StandIn(result, origin, own.is_view and method in _VIEWS, own.is_fed)

    def _note(self, message: str, is_fatal: bool = False) -> None:
        own, _, line = self._call
        self.has_misused_fed |= own.is_fed
        self.differences.append(Difference(line, message, is_fatal))


def _is_other_in_pytorch(method: str, given: Any) -> bool:
    return method in _OTHER_IN_PYTORCH or (method in ("max", "min", "norm") and given.get("axis") is not None)
