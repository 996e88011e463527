"""Tensors without elements, and where each of their sizes came from."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mushin_py._check.findings import Site
from mushin_py._check.symbols import Assumptions, is_vague
from mushin_py._check.values import Ndarray, Undecided
from mushin_py._dtypes import DType, int64
from mushin_py._graph.cells import Cell
from mushin_py._tensor import Tensor, Variable, wrap
from mushin_py._tensor.intake import array_dtype
from mushin_py._trace.tracer import StateTracer


class Source(NamedTuple):
    place: Site
    #: The layer or the operation.
    name: str


class Pedigree(NamedTuple):
    #: Held so that its id is not used again.
    value: Any
    #: The source of each size, by how that prints, and under "" that of the whole.
    sources: dict[str, Source]
    #: Whether the element type is only a guess.
    untyped: bool = False
    #: Whether the program gave it an axis of size 1 on purpose.
    expanded: bool = False
    #: The largest element, where that is certain.
    largest: int | None = None


class StandIns(StateTracer):
    """While it is open nothing is computed, and no state that is older changes."""

    replays = shapes_only = True

    def __init__(self) -> None:
        super().__init__("the shape checker")
        self.sizes = Assumptions(self)
        #: Whether any tensor has been given an element type that is not known.
        self.has_guessed = False
        self._pedigrees: dict[int, Pedigree] = {}
        #: Where each layer was made.
        self.layers: dict[int, tuple[Any, Source]] = {}
        #: Those that took part in an error, and so are unknown from then on.
        self.spoilt: dict[int, Any] = {}

    def read(self, cell: Cell[Any]) -> Any:
        return self.writes.get(cell, cell.content)

    def unknown_size(self) -> int:
        return self.sizes.vague()

    def tensor(
        self, shape: Iterable[int], dtype: DType | None, tracked: bool = False, array: bool = False
    ) -> Any:
        # Integers pass wherever floats do, and as indices too.
        tensor = wrap(self.stand_in(tuple(shape), dtype or int64, tracked and dtype is not None), array)
        if dtype is None:
            self.has_guessed = True
            self._pedigrees[id(tensor)] = Pedigree(tensor, {}, untyped=True)
        return tensor

    def from_array(self, array: Ndarray) -> Any:
        """A tensor that combines with others as `array` would."""
        if array.dtype is not None and array.dtype.kind not in "biuf":
            raise Undecided
        dtype = None if array.dtype is None else array_dtype(np.empty(0, array.dtype))
        tensor = self.tensor(array.shape, dtype, array=True)
        self._pedigrees[id(tensor)] = self.pedigree(array)._replace(value=tensor, untyped=dtype is None)
        return tensor

    def to_array(self, tensor: Any) -> Ndarray:
        return Ndarray(tensor.shape, None if self.pedigree(tensor).untyped else tensor.dtype.numpy)

    def blend(self, first: Any, second: Any, shape: tuple[int, ...]) -> Any:
        agree = str(first.dtype) == str(second.dtype)
        if isinstance(first, Ndarray):
            return Ndarray(shape, first.dtype if agree else None)
        agree = agree and not (self.pedigree(first).untyped or self.pedigree(second).untyped)
        return self.tensor(shape, first.dtype if agree else None, isinstance(first, Variable))

    def pedigree(self, value: Any) -> Pedigree:
        return self._pedigrees.get(id(value)) or Pedigree(value, {})

    def tidied(self, result: Any, operand: Any) -> Any:
        """With one `?` for each new formula of them, which says no more and costs far more."""
        old = set(map(str, operand.shape))
        shape = [
            self.sizes.vague() if is_vague(size) and str(size) not in old else size for size in result.shape
        ]
        return (
            result
            if all(map(operator.is_, shape, result.shape))
            else self.blend(result, result, tuple(shape))
        )

    def retype(self, tensor: Any, known: bool) -> None:
        self.has_guessed |= not known
        self.mark(tensor, untyped=not known)

    def mark(self, value: Any, **flags: Any) -> None:
        self._pedigrees[id(value)] = self.pedigree(value)._replace(**flags)

    def derive(
        self,
        result: Any,
        operands: Iterable[Any],
        source: Source,
        untyped: bool = False,
        expanded: bool = False,
    ) -> None:
        """The sizes of `result` that no operand has come from `source`."""
        parents = [self.pedigree(operand) for operand in operands]
        untyped = untyped or any(parent.untyped for parent in parents)
        for made in shaped(result):
            own, shape = self._pedigrees.get(id(made)), made.shape
            if own and own.sources:
                continue
            known: dict[str, Source] = {}
            kept = False
            for parent in reversed(parents):
                known |= parent.sources
                kept = kept or (parent.expanded and parent.value.shape == shape)
            sources = {size: known.get(size, source) for size in map(str, shape)}
            sources[""] = source
            is_guess = untyped and isinstance(made, Tensor) and not isinstance(made, Variable)
            is_guess = is_guess or bool(own and own.untyped)
            self._pedigrees[id(made)] = Pedigree(made, sources, is_guess, expanded or kept)


def shaped(value: Any, depth: int = 3) -> list[Any]:
    """The tensors and arrays in `value`."""
    kind = type(value)
    if issubclass(kind, (Tensor, Ndarray)):
        return [value]
    found: list[Any] = []
    if depth and issubclass(kind, (tuple, list)):
        for item in value[:64]:
            found += () if type(item) is int else shaped(item, depth - 1)
    return found
