"""What einops needs to work on tensors. Only the user imports einops, before this library or after."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Final

from mushin_py._graph.cells import current
from mushin_py._tensor import constructors, movement
from mushin_py._tensor.kinds import AnyTensor, Constant, Tensor
from mushin_py._tensor.products import einsum

_BACKENDS: Final = "einops._backends"


class _EinopsMethods:
    """Those of einops's `AbstractBackend` whose defaults do not suit a tensor."""

    framework_name = "mushin_py"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def from_numpy(self, x: object) -> AnyTensor:
        return Constant(x)

    def to_numpy(self, x: AnyTensor) -> Any:
        return x.numpy()

    def arange(self, start: int, stop: int) -> AnyTensor:
        return constructors.arange(start, stop)

    def shape(self, x: AnyTensor) -> Sequence[int]:
        # einops caches its work by shape, unless that cannot be hashed. A size that varies must not be kept.
        return x.shape if current.recorder is None else list(x.shape)

    def transpose(self, x: AnyTensor, axes: Sequence[int]) -> AnyTensor:
        return x.permute(*axes)

    def stack_on_zeroth_dimension(self, tensors: list[AnyTensor]) -> AnyTensor:
        return movement.stack(tensors)

    def add_axes(self, x: AnyTensor, n_axes: int, pos2len: dict[int, int]) -> AnyTensor:
        for axis in sorted(pos2len):
            x = x.unsqueeze(axis)
        return x.broadcast_to(*[pos2len.get(axis, size) for axis, size in enumerate(x.shape)])

    def concat(self, tensors: list[AnyTensor], axis: int) -> AnyTensor:
        return movement.concat(tensors, axis)

    def is_float_type(self, x: AnyTensor) -> bool:
        return x.dtype.is_floating

    def einsum(self, pattern: str, *operands: AnyTensor) -> AnyTensor:
        return einsum(pattern, *operands)


@functools.cache
def _define(base: type) -> type:
    """einops finds a back end among the subclasses of its base. The cache keeps this one alive."""
    return type("MushinBackend", (_EinopsMethods, base), {})


def _register(module: ModuleType | None) -> None:
    if base := getattr(module, "AbstractBackend", None):
        _define(base)


class _EinopsLoader:
    """Stands in for the loader of einops's module, until that is run."""

    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _EinopsFinder:
    """einops has no entry points, so only the import system can tell when it arrives."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _BACKENDS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = _EinopsLoader(spec)
                return spec  # type: ignore[no-any-return]
        return None


def install() -> None:
    if _BACKENDS in sys.modules:
        _register(sys.modules[_BACKENDS])
    else:
        sys.meta_path.insert(0, _EinopsFinder())
