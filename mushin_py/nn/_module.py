"""Modules, and their frozen forms."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from mushin_py._dtypes import DType, FloatType
from mushin_py._errors import CheckpointError
from mushin_py._graph.cells import Stateful, current
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Constant, Tensor, Variable, as_floating
from mushin_py._transforms.wrappers import Wrapper, bare
from mushin_py.nn._buffer import (
    Buffer,
    FrozenParameter,
    PackedBuffer,
    after_in_place,
    holding,
    snapshot,
)
from mushin_py.nn._loading import IncompatibleKeys, load
from mushin_py.nn._read_only import read_only
from mushin_py.nn._spellings import MEMBERS
from mushin_py.nn._summary import summary, summary_table
from mushin_py.nn._tree import Copier, is_parameter, like, members, named_state, parts

M = TypeVar("M", bound="Module", covariant=True)


def _state(model: Stateful) -> dict[str, AnyTensor]:
    state: dict[str, AnyTensor] = {}
    for key, tensor in named_state(model):
        if state.setdefault(key, tensor) is not tensor:
            raise CheckpointError(f"two tensors of the model have the key {key!r}: rename one")
    return state


class _Model(Stateful):
    """What a module and a frozen one have in common."""

    def named_parameters(self) -> Iterator[tuple[str, AnyVariable]]:
        """Each leaf Variable once, under the first of its keys. Frozen submodules have none."""
        first: dict[AnyVariable, str] = {}
        for key, tensor in named_state(self):
            if is_parameter(tensor):
                first.setdefault(tensor, key)
        return iter([(key, tensor) for tensor, key in first.items()])

    def parameters(self) -> Iterator[AnyVariable]:
        """The leaf Variables in the attributes and their lists, tuples, dicts and submodules, each once."""
        return iter([tensor for _, tensor in self.named_parameters()])

    def state_dict(self) -> dict[str, AnyConstant]:
        """A snapshot of the parameters, Buffers and frozen submodules, under PyTorch's keys."""
        state = _state(self)
        snapshots = {tensor: tensor.freeze() for tensor in state.values()}
        return {key: snapshots[tensor] for key, tensor in state.items()}

    def load_state_dict(
        self, state: Mapping[str, object], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Replace the values of the parameters and Buffers by the tensors or arrays in `state`.

        One `CheckpointError` lists all that does not fit, and then nothing has changed. Without `strict`,
        missing and unexpected keys are returned instead. Tied weights need only one of their keys.

        Values are converted to the model's types. With `assign`, the model takes the tensors' types instead,
        and nothing is copied.
        """
        return load(_state(self), state, strict, assign)

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return summary_table(self)


class Module(_Model):
    """A model or a part of one. Set attributes in `__init__`, and define `__call__`."""

    #: True in the copy that a `Frozen` holds.
    _is_frozen_copy = False

    def freeze(self, inference: bool = True) -> Frozen[Self]:
        """The model as it stands now, with Constants for parameters. This one is untouched.

        For `inference`, dropout is off and BatchNorm uses its running statistics.
        """
        return Frozen(self, inference)

    def astype(self, dtype: FloatType) -> Self:
        """A copy whose floating parameters and Buffers have this type. What is tied or frozen stays so."""
        chosen = as_floating(dtype, "a model")
        copy: Self = Copier(self, lambda tensor, wrapped: copied_tensor(tensor, chosen)).result
        return copy

    def named_modules(self) -> Iterator[tuple[str, Module | Frozen[Any]]]:
        """This module, named "", and then each one inside it once, parents first, under its first name.

        A frozen submodule and its parts come as `nn.Frozen`.
        """
        # A generator, so that a frozen model wraps each item; of a list, so that the loop may replace layers.
        yield from list(_modules(self, "", None, set()))

    def modules(self) -> Iterator[Module | Frozen[Any]]:
        """`named_modules` without the names."""
        for _, module in Module.named_modules(self):
            yield module

    def zero_grad(self) -> None:
        """Clear the gradients of the parameters."""
        for parameter in self.parameters():
            parameter.reset()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the model. Each subclass defines this, with a signature of its own."""
        hint = ": rename its `forward`" if hasattr(type(self), "forward") else ""
        raise TypeError(f"{type(self).__name__} does not define `__call__`{hint}")

    if not TYPE_CHECKING:

        def __getattribute__(self, name):
            # This is how jit learns of a module that it cannot reach from the function's names.
            if current.recorder is not None:
                current.recorder.watch(self)
            try:
                return object.__getattribute__(self, name)
            except AttributeError as error:
                if name in MEMBERS and error.name == name:
                    error.args = (f"{error}: {MEMBERS[name]}",)
                raise

        def __setattr__(self, name, value):
            own = object.__getattribute__(self, "__dict__")
            value = after_in_place(own.get(name), value)
            if name == "weight" and "_packing" in own and isinstance(own.get("weight_codes"), PackedBuffer):
                # The layer is no longer quantized.
                for packed in ("_packing", "weight_codes", "weight_scales", "weight_packing"):
                    del own[packed]
                value = holding(value, FrozenParameter) if type(value) is Constant else value
            elif type(value) is Constant:
                # A plain Constant is no part of the state, so the key would be lost.
                old = own.get(name)
                if type(old) is Buffer:
                    value = holding(value, Buffer)
                elif value.dtype.is_floating and (isinstance(old, FrozenParameter) or is_parameter(old)):
                    value = holding(value, FrozenParameter)
            elif type(value) is Variable and type(own.get(name)) is Buffer and not value.is_leaf:
                warnings.warn(
                    f"{name} was a Buffer, and a result that is a Variable takes it out of state_dict(): "
                    f"write `self.{name}.assign(value)`, or assign `value.freeze()`",
                    stacklevel=2,
                )
            super().__setattr__(name, value)


class Frozen(_Model, Wrapper, Generic[M]):
    """A copy of a module whose parameters are Constants: what `module.freeze()` returns.

    It has the module's methods and attributes. A result is a Variable only if an argument is.
    """

    _module: M
    _inference: bool

    def __init__(self, module: M, inference: bool = True) -> None:
        if not isinstance(bare(module), Module):
            raise TypeError(f"only an nn.Module can be frozen, not a {type(module).__name__}")
        vars(self).update(_module=Copier(module, frozen_tensor, _mark_frozen).result, _inference=inference)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._module, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_module", "_inference"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        found = self._run(getattr, self._module, name)
        if inspect.ismethod(found) or inspect.isfunction(found) or isinstance(found, functools.partial):
            return functools.wraps(found)(functools.partial(self._run, found))
        return found

    def __getitem__(self, key: Any) -> Any:
        return self._run(lambda module: module[key], self._module)

    def __iter__(self) -> Iterator[Any]:
        parts: list[Any] = self._run(list, self._module)
        return iter(parts)

    def __len__(self) -> int:
        return int(self._run(len, self._module))

    def __bool__(self) -> bool:
        return bool(self._module)

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            # On the wrapper, the module's methods would never see it.
            setattr(self._module, name, value)

        def __delattr__(self, name):
            delattr(self._module, name)

    def freeze(self, inference: bool = True) -> Frozen[M]:
        """Another copy, as this one stands now."""
        return Frozen(self._module, inference)

    def unfreeze(self) -> M:
        """A module that can be trained, with new leaves. Submodules that were frozen apart stay so."""
        module: M = Copier(self._module, _thawed_tensor, mark_thawed).result
        return module

    def _run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = current.inference
        current.inference = before or self._inference
        try:
            result = function(*args, **kwargs)
        finally:
            current.inference = before
        return self._resumed(result) if inspect.isgenerator(result) else self._wrapped(result, ())

    def _resumed(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A generator's body runs after its method has returned, and must be frozen too."""
        resume: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                item = self._run(resume, message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error

    def _wrapped(self, item: Any, above: tuple[int, ...]) -> Any:
        """`item`, with each part of the copy that is in it as a Frozen, so that it is called as one."""
        if isinstance(bare(item), Frozen) and self._inference and not item._inference:
            item = bare(item)._module
        if isinstance(bare(item), Module) and item._is_frozen_copy:
            view = object.__new__(Frozen)
            vars(view).update(_module=item, _inference=self._inference)
            return view
        if not isinstance(item, list | tuple | dict) or id(item) in above:
            return item
        above = (*above, id(item))
        if isinstance(item, dict):
            views = {key: new for key, old in item.items() if (new := self._wrapped(old, above)) is not old}
            shown = item | views if views else item
        else:
            shown = like(item, [self._wrapped(part, above) for part in item])
        # The shape checker follows only plain containers.
        if shown is item or isinstance(item, tuple) or (current.recorder and current.recorder.shapes_only):
            return shown
        return read_only(shown) if any(member is item for member in members(self._module)) else shown


def _modules(
    item: Any, name: str, inside: Frozen[Any] | None, seen: set[int]
) -> Iterator[tuple[str, Module | Frozen[Any]]]:
    item = bare(item)
    if (identity := id(bare(item._module) if isinstance(item, Frozen) else item)) in seen:
        return
    seen.add(identity)
    if isinstance(item, Module | Frozen):
        shown = item if inside is None else inside._wrapped(item, ())
        inside = shown if isinstance(shown, Frozen) else inside
        yield name, shown
    for key, part in parts(item):
        if not isinstance(part, Tensor):
            yield from _modules(part, f"{name}.{key}" if name else key, inside, seen)


def copied_tensor(tensor: AnyTensor, dtype: DType | None = None) -> AnyTensor:
    """What a copy of a model has for `tensor`: state of its own, in `dtype` if that is given."""
    if not (isinstance(tensor, Buffer) or is_parameter(tensor)):
        return tensor
    dtype = None if isinstance(tensor, PackedBuffer) else dtype
    dtype = dtype.complex if dtype and tensor.dtype.is_complex else dtype
    converted = tensor.astype(dtype) if dtype and tensor.dtype.is_floating else tensor
    return snapshot(converted, type(tensor)) if isinstance(tensor, Buffer) else converted.unfreeze()


def frozen_tensor(tensor: AnyTensor, wrapped: bool) -> AnyTensor:
    if isinstance(tensor, Variable):
        return snapshot(tensor, FrozenParameter) if tensor.is_leaf else tensor.freeze()
    return snapshot(tensor, type(tensor)) if isinstance(tensor, Buffer) else tensor


def _thawed_tensor(tensor: AnyTensor, wrapped: bool) -> AnyTensor:
    if isinstance(tensor, FrozenParameter) and not wrapped:
        return tensor.unfreeze()
    return frozen_tensor(tensor, wrapped)


def _mark_frozen(holder: Stateful, wrapped: bool) -> None:
    if isinstance(holder, Module):
        vars(holder)["_is_frozen_copy"] = True


def mark_thawed(holder: Stateful, wrapped: bool) -> None:
    if not wrapped:
        vars(holder).pop("_is_frozen_copy", None)
