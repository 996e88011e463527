"""`mu.Kernel`: OpenCL C for one element or one row, which the library runs over whole tensors."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Final, NamedTuple, NoReturn

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, float32, float64, int32, int64
from mushin_py._errors import DTypeError, MushinError, ShapeError
from mushin_py._graph.primitive import JointPrimitive, Type
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops.complex import refusal
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.elementwise import cast, widened
from mushin_py._ops.structure import reshape
from mushin_py._tensor import Operand, Result, push
from mushin_py._tensor.operands import checked_operand, common_dtype, converted

_TYPES: Final[dict[str, DType]] = {"float": float32, "double": float64, "int": int32, "long": int64}
_C_NAMES: Final = {dtype: name for name, dtype in _TYPES.items()}
_NAME: Final = r"[A-Za-z_]\w*"
_SIZE: Final = rf"\s*(?:{_NAME}|\d+)\s*"
_PARAMETER: Final = re.compile(
    rf"\s*(?:({'|'.join(_TYPES)})\s+)?({_NAME})\s*(?:\[({_SIZE}(?:,{_SIZE})*)\]\s*)?", re.ASCII
)


class _Parameter(NamedTuple):
    name: str
    #: None stands for `T`.
    dtype: DType | None
    #: The last axes, which one run of the source sees whole: each a name or a number.
    axes: tuple[str, ...]


def _parse(side: str, signature: str) -> list[_Parameter]:
    parameters = []
    # At the commas that are outside brackets.
    for text in re.split(r",(?![^[]*\])", side):
        match = _PARAMETER.fullmatch(text)
        if match is None:
            raise ValueError(f"cannot read {text.strip()!r} in {signature!r}: write as in 'x[n], a -> y[n]'")
        dtype, name, axes = match.groups()
        parameters.append(_Parameter(name, _TYPES.get(dtype), tuple(re.findall(r"\w+", axes or ""))))
    return parameters


class Kernel:
    """OpenCL C of your own, as a function of tensors. It has no derivative: give it one with `mu.Op`.

    `Kernel("x, slope -> y", "y = x > 0 ? x : slope * x;")` runs once for each element, after broadcasting.
    In `"x[n] -> y[n]"`, `x` and `y` point to one row of `n` elements, and it runs once for each row.
    Outputs start as zeros. Everything has the floating type `T`, unless it is declared `float`, `double`,
    `int` or `long`, as in `"table[n], long at -> y"`. `name` is for tapes and errors.
    """

    def __init__(self, signature: str, source: str, name: str | None = None) -> None:
        left, arrow, right = signature.partition("->")
        if not arrow:
            raise ValueError(f"the signature {signature!r} has no '->' between its inputs and outputs")
        self._inputs, self._outputs = _parse(left, signature), _parse(right, signature)
        self._source = source
        self.name: Final = signature if name is None else name
        parameters = self._inputs + self._outputs
        self._sizes = list(dict.fromkeys(a for each in parameters for a in each.axes if not a.isdigit()))
        names = [each.name for each in parameters] + self._sizes
        for taken in names:
            if names.count(taken) > 1 or taken == "T" or taken.startswith("mushin_"):
                raise ValueError(f"the name {taken!r} in {signature!r} is already taken")

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r}>"

    def __call__(self, *inputs: Operand, **sizes: int) -> Result:
        """One tensor, or a tuple if there are several outputs. `sizes` are those that no input has."""
        if len(inputs) != len(self._inputs):
            raise TypeError(f"{self!r} takes {len(self._inputs)} inputs, not {len(inputs)}")
        given = list(zip(self._inputs, map(checked_operand, inputs), strict=True))
        dtype = common_dtype([operand for each, operand in given if each.dtype is None], floating=True)
        if dtype.is_complex:
            raise refusal(repr(self))
        for each, operand in given:
            if each.dtype and not each.dtype.is_floating and common_dtype((operand,)).is_floating:
                raise DTypeError(f"{self!r} needs integers for `{each.name}`: convert it with `astype` first")
        values = tuple([converted(operand, each.dtype or dtype) for each, operand in given])
        # The source sees a half type as float.
        launch = _Launch(self, dtype.wide, tuple(self._bind_sizes(values, sizes).items()))
        outputs = zip(self._outputs, _run.bind_all(list(map(widened, values)), launch), strict=True)
        results = [push(self.name, cast(result, each.dtype or dtype), values) for each, result in outputs]
        return tuple(results) if len(results) > 1 else results[0]  # type: ignore[return-value]

    def _bind_sizes(self, values: Sequence[Value], given: dict[str, int]) -> dict[str, int]:
        sizes = {name: shapes.whole(size) for name, size in given.items()}
        for name, size in sizes.items():
            if name not in self._sizes:
                raise TypeError(f"{self!r} has no size `{name}`")
            if size < 0:
                raise ShapeError(f"the size `{name}` of {self!r} cannot be {size}")
        for each, value in zip(self._inputs, values, strict=True):
            refusal = f"cannot pass {shapes.format_shape(value.shape)} as `{each.name}` of {self!r}"
            if len(value.shape) < len(each.axes):
                raise ShapeError(f"{refusal}: it needs the axes {shapes.format_shape(each.axes)}")
            for axis, size in zip(reversed(each.axes), reversed(value.shape), strict=False):
                wanted = int(axis) if axis.isdigit() else sizes.setdefault(axis, size)
                if size != wanted:
                    raise ShapeError(f"{refusal}: {size} != {wanted}")
        if missing := [name for name in self._sizes if name not in sizes]:
            raise TypeError(f"no input of {self!r} has the size `{missing[0]}`: pass it by keyword")
        return sizes


class _Launch(NamedTuple):
    """A kernel with its type and sizes settled. The leading axes are not, since `vmap` may add some."""

    kernel: Kernel
    dtype: DType
    sizes: tuple[tuple[str, int], ...]

    def core(self, parameter: _Parameter) -> Shape:
        return tuple([int(axis) if axis.isdigit() else dict(self.sizes)[axis] for axis in parameter.axes])

    def leading(self, operands: Sequence[Shape]) -> list[Shape]:
        pairs = zip(self.kernel._inputs, operands, strict=False)
        return [shape[: len(shape) - len(each.axes)] for each, shape in pairs]

    def describe(self, operands: Sequence[Shape]) -> Routine:
        kernel, leading = self.kernel, self.leading(operands)
        space: Shape = ()
        for shape in leading:
            try:
                space = shapes.broadcast(space, shape)
            except ShapeError as error:
                raise ShapeError(f"in the inputs of {kernel!r}: {error}") from None
        sizes = {f"mushin_size_{name}": size for name, size in self.sizes}

        def size(number: int) -> str:
            # An argument, so that the source does not change with the shapes.
            sizes[name := f"mushin_{len(sizes)}"] = number
            return name

        before = [f"typedef {_C_NAMES[self.dtype]} T;", "const long mushin_item = item;", "{"]
        before += [f"const long {name} = mushin_size_{name};" for name in kernel._sizes]
        after = ["mushin_done:;"]
        pointers = [f"mushin_data_{each.name}" for each in kernel._inputs + kernel._outputs]
        for at, (each, pointer) in enumerate(zip(kernel._inputs + kernel._outputs, pointers, strict=True)):
            element, is_input = _C_NAMES[each.dtype or self.dtype], at < len(leading)
            row = (
                " + ".join(
                    f"mushin_item / {size(inner)} % {size(length)} * {size(stride)}"
                    for inner, length, stride in _steps(leading[at], space)
                )
                if is_input and math.prod(leading[at]) != math.prod(space)
                else "mushin_item"
            )
            row = row or "0"
            if each.axes:
                length, access = size(math.prod(self.core(each))), "const " * is_input
                before.append(f"__global {access}{element} *{each.name} = {pointer} + ({row}) * {length};")
                if not is_input:
                    loop = f"for (long mushin_at = 0; mushin_at < {length}; ++mushin_at)"
                    before.append(f"{loop} {each.name}[mushin_at] = 0;")
            else:
                before.append(f"{element} {each.name} = {f'{pointer}[{row}]' if is_input else 0};")
                after += [] if is_input else [f"{pointer}[mushin_item] = {each.name};"]
        # The source shares a block with the outputs, so declaring one again is an error and hides nothing.
        body = [
            *before,
            "#define return goto mushin_done",
            '#line 1 "source"',
            kernel._source,
            "",
            *after,
            "}",
        ]
        results = [
            (shapes.limit_rank(space + self.core(each)), each.dtype or self.dtype) for each in kernel._outputs
        ]
        source = ("\n".join(body), tuple(pointers))
        return Routine(kernel.name, tuple(results), math.prod(space), tuple(sizes.items()), source=source)


def _steps(shape: Shape, space: Shape) -> list[tuple[int, int, int]]:
    """For each axis of `shape` that is not broadcast: its stride in `space`, its length and its stride."""
    shape = (1,) * (len(space) - len(shape)) + shape
    return [
        (math.prod(space[axis + 1 :]), length, math.prod(shape[axis + 1 :]))
        for axis, length in enumerate(shape)
        if length != 1
    ]


class _Run(JointPrimitive):
    def infer_all(self, parameter: _Launch, *inputs: Value) -> Sequence[Type]:
        return parameter.describe([value.shape for value in inputs]).results

    def decompose(self, parameter: _Launch, *inputs: Value) -> list[Value]:
        return routine(parameter.describe([value.shape for value in inputs]), *inputs)

    def linearize_all(self, call: Value, tangents: Sequence[Value | None]) -> NoReturn:
        raise MushinError(
            f"{call.parameter.kernel!r} has no derivative: call it in the forward of a mu.Op. For "
            "higher orders, a kernel that a backward calls needs an Op of its own too"
        )

    def transpose_all(
        self, call: Value, cotangents: Sequence[Value | None], positions: Sequence[int]
    ) -> NoReturn:
        self.linearize_all(call, ())

    def batch_all(
        self, parameter: _Launch, inputs: Sequence[Value], batched: Sequence[bool]
    ) -> Sequence[Value]:
        examples = [value.shape[has:] for value, has in zip(inputs, batched, strict=True)]
        ranks, aligned = list(map(len, parameter.leading(examples))), list(inputs)
        for at, rank in enumerate(ranks):
            if batched[at]:
                size, *rest = inputs[at].shape
                aligned[at] = reshape(inputs[at], (size, *[1] * (max(ranks) - rank), *rest))
        return self.bind_all(aligned, parameter)


_run = _Run("a Kernel", "kernel")
