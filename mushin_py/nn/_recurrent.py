"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic, Literal

from mushin_py import _shapes as shapes
from mushin_py._composite.loops import LoopBuilder
from mushin_py._dtypes import FloatType, float32
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops.movement import concat, slice_axis
from mushin_py._ops.sources import literal
from mushin_py._ops.structure import move_axis, reshape
from mushin_py._tensor import AnyVariable, Result, promoted, push
from mushin_py._trace.tracer import Tracer
from mushin_py.nn._cells import checked_nonlinearity, gru_step, lstm_step, rnn_step, state_pair
from mushin_py.nn._common import In, Input, Options, Out, count, fraction
from mushin_py.nn._dropout import dropped
from mushin_py.nn._initial_values import uniform
from mushin_py.nn._linear import affine
from mushin_py.nn._module import Module


class _Recurrent(Module, Generic[In, Out, Options]):
    _gate_count: ClassVar[int]
    _state_count: ClassVar[int]
    proj_size = 0
    """The width that an LSTM projects its hidden state to, or 0."""

    def __init__(
        self,
        input_size: In,
        hidden_size: Out,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.input_size = count(input_size, "input_size")
        size = self.hidden_size = count(hidden_size, "hidden_size")
        self.num_layers = count(num_layers, "num_layers")
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = fraction(dropout, "dropout")
        self.bidirectional = bidirectional
        rows, directions = self._gate_count * size, 1 + bidirectional
        out = self.proj_size or size
        for cell, names in enumerate(self._names()):
            width = self.input_size if cell < directions else directions * out
            sizes = [(rows, width), (rows, out), *[(rows,)] * (2 if bias else 0), (out, size)]
            for name, shape in zip(names, sizes, strict=False):
                setattr(self, name, uniform(shape, size, dtype))

    def _names(self) -> list[list[str]]:
        """The parameters of each layer in each direction."""
        kinds = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][: 4 if self.bias else 2]
        kinds += ["weight_hr"] if self.proj_size else []
        return [
            [f"{kind}_l{layer}{suffix}" for kind in kinds]
            for layer in range(self.num_layers)
            for suffix in ("", "_reverse")[: 1 + self.bidirectional]
        ]

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        """The next state, from the projections of the input and of the last output."""
        raise NotImplementedError

    @opens_scopes
    def _sweep(
        self, x: Value, state: list[Value], parameters: list[Value], backward: bool
    ) -> tuple[Value, list[Value]]:
        """One layer in one direction: its outputs, and its last state."""
        input_weight, hidden_weight = parameters[:2]
        input_bias, hidden_bias = parameters[2:4] if self.bias else (None, None)
        # The inputs of all steps take one product.
        projected = affine(x, input_weight, input_bias)
        with Tracer("a recurrent layer") as tracer:
            builder = LoopBuilder(tracer)
            state = list(map(builder.carry, state))
            state = self._step(builder.row(projected), affine(state[0], hidden_weight, hidden_bias), state)
            if self.proj_size:
                state[0] = affine(state[0], parameters[-1], None)
        last, (outputs,) = builder.finish(state, state[:1], x.shape[0], backward)
        return outputs, [reshape(part, (1, *part.shape)) for part in last]

    def _over_time(self, name: str, x: Input, initial: Sequence[Input]) -> list[Result]:
        """The output, then each part of the last state."""
        names = self._names()
        parameters = [getattr(self, name) for cell in names for name in cell]
        operands = promoted([x, *initial, *parameters], floating=True)
        sequence, given, remaining = (
            operands[0],
            operands[1 : 1 + len(initial)],
            iter(operands[1 + len(initial) :]),
        )
        options = (self.input_size, self.hidden_size, self.num_layers, self.batch_first, self.bidirectional)
        _, *states = shapes.recurrent(sequence.shape, *options, [one.shape for one in given], self.proj_size)
        time = int(self.batch_first and len(sequence.shape) == 3)
        if sequence.shape[time] < 1:
            raise shapes.refuse("run a recurrent layer over {}", "the sequence is empty", sequence.shape)
        sequence = move_axis(sequence, time, 0)
        starts = given or [literal(0, sequence.dtype, shape) for shape in states[: self._state_count]]
        finals: list[list[Value]] = []
        for layer in range(self.num_layers):
            inputs, outputs = dropped(sequence, self.dropout) if layer else sequence, []
            for backward in (False, True)[: 1 + self.bidirectional]:
                cell = len(finals)
                own = [next(remaining) for _ in names[cell]]
                state = [reshape(slice_axis(start, 0, cell, 1), start.shape[1:]) for start in starts]
                output, final = self._sweep(inputs, state, own, backward)
                outputs.append(output)
                finals.append(final)
            sequence = concat(outputs, len(sequence.shape) - 1)
        results = [move_axis(sequence, 0, time), *[concat(parts, 0) for parts in zip(*finals, strict=True)]]
        return [push(name, result, operands) for result in results]


class RNN(_Recurrent[In, Out, Options]):
    """Elman's recurrent layers, `h = tanh(linear(x) + linear(h))`, or with "relu" for a `nonlinearity`."""

    _gate_count, _state_count = 1, 1

    def __init__(
        self,
        input_size: In,
        hidden_size: Out,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.nonlinearity = checked_nonlinearity(nonlinearity)
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype=dtype
        )

    def __call__(self, x: Input, hx: Input | None = None) -> tuple[AnyVariable, AnyVariable]:
        """The output and the last hidden state, in the shapes that `LSTM` has."""
        output, hidden = self._over_time("rnn", x, () if hx is None else (hx,))
        return output, hidden

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return rnn_step(given, recurrent, self.nonlinearity)


class LSTM(_Recurrent[In, Out, Options]):
    """Long short-term memory, in `num_layers` layers with `dropout` between them.

    With `proj_size`, the hidden state and so the output are projected to that width. The cell state is not.
    """

    _gate_count, _state_count = 4, 2

    def __init__(
        self,
        input_size: In,
        hidden_size: Out,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: FloatType = float32,
        proj_size: int = 0,
    ) -> None:
        self.proj_size = count(proj_size, "proj_size", 0)
        if self.proj_size and self.proj_size >= count(hidden_size, "hidden_size"):
            raise shapes.refuse(
                f"use proj_size={proj_size}", f"it must be less than hidden_size={hidden_size}"
            )
        options = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, *options, dtype=dtype)

    def __call__(
        self, x: Input, hx: tuple[Input, Input] | None = None
    ) -> tuple[AnyVariable, tuple[AnyVariable, AnyVariable]]:
        """The output `[length, batch, directions * hidden_size]`, and the last hidden and cell states.

        `x` is `[length, batch, input_size]`, or batch first, or has no batch. Each state, in `hx` too, is
        `[num_layers * directions, batch, hidden_size]`. They start as zeros without `hx`.
        """
        output, hidden, cell = self._over_time("lstm", x, state_pair(hx))
        return output, (hidden, cell)

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return lstm_step(given, recurrent, state[1])


class GRU(_Recurrent[In, Out, Options]):
    """Gated recurrent units, in `num_layers` layers with `dropout` between them."""

    _gate_count, _state_count = 3, 1

    def __call__(self, x: Input, hx: Input | None = None) -> tuple[AnyVariable, AnyVariable]:
        """The output and the last hidden state, in the shapes that `LSTM` has."""
        output, hidden = self._over_time("gru", x, () if hx is None else (hx,))
        return output, hidden

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return gru_step(given, recurrent, state[0])
