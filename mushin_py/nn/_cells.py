"""One step of each recurrent layer, and the cells that take it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic, Literal, TypeAlias

from mushin_py._dtypes import FloatType, float32
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.sources import literal
from mushin_py._shapes.sequence_layers import cell
from mushin_py._tensor import AnyVariable, Result, Unknown, Variable, promoted, push
from mushin_py.nn._common import In, Input, Out, count
from mushin_py.nn._initial_values import uniform
from mushin_py.nn._linear import affine
from mushin_py.nn._module import Module

Nonlinearity: TypeAlias = Literal["tanh", "relu"]


def checked_nonlinearity(nonlinearity: Nonlinearity) -> Nonlinearity:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f'nonlinearity is "tanh" or "relu", not {nonlinearity!r}')
    return nonlinearity


def state_pair(hx: tuple[Input, Input] | None) -> Sequence[Input]:
    if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise TypeError("the state of an LSTM is a pair: (hidden, cell)")
    return hx or ()


def _gates(value: Value, count: int) -> list[Value]:
    last, size = len(value.shape) - 1, value.shape[-1] // count
    return [slice_axis(value, last, gate * size, size) for gate in range(count)]


# Each step takes the projections of the input and of the last output, and gives the next state.


def rnn_step(given: Value, recurrent: Value, nonlinearity: Nonlinearity) -> list[Value]:
    return [(each.tanh if nonlinearity == "tanh" else each.relu)(each.add(recurrent, given))]


def lstm_step(given: Value, recurrent: Value, memory: Value) -> list[Value]:
    admit, keep, candidate, reveal = _gates(each.add(recurrent, given), 4)
    kept = each.multiply(each.sigmoid(keep), memory)
    memory = each.add(kept, each.multiply(each.sigmoid(admit), each.tanh(candidate)))
    return [each.multiply(each.sigmoid(reveal), each.tanh(memory)), memory]


def gru_step(given: Value, recurrent: Value, hidden: Value) -> list[Value]:
    ours, theirs = _gates(given, 3), _gates(recurrent, 3)
    reset, keep = (each.sigmoid(each.add(ours[gate], theirs[gate])) for gate in range(2))
    candidate = each.tanh(each.add(ours[2], each.multiply(reset, theirs[2])))
    return [each.add(candidate, each.multiply(keep, each.subtract(hidden, candidate)))]


class _RecurrentCell(Module, Generic[In, Out]):
    _gate_count: ClassVar[int]
    weight_ih: Variable[Unknown, In]
    weight_hh: Variable[Unknown, Out]
    bias_ih: Variable[Unknown] | None
    bias_hh: Variable[Unknown] | None

    def __init__(
        self, input_size: In, hidden_size: Out, bias: bool = True, *, dtype: FloatType = float32
    ) -> None:
        self.input_size = count(input_size, "input_size")
        size = self.hidden_size = count(hidden_size, "hidden_size")
        self.bias = bias
        rows = self._gate_count * size
        self.weight_ih = uniform((rows, self.input_size), size, dtype)
        self.weight_hh = uniform((rows, size), size, dtype)
        self.bias_ih = uniform((rows,), size, dtype) if bias else None
        self.bias_hh = uniform((rows,), size, dtype) if bias else None

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def _advance(self, name: str, x: Input, initial: Sequence[Input]) -> list[Result]:
        biases = [one for one in (self.bias_ih, self.bias_hh) if one is not None]
        operands = promoted([x, self.weight_ih, self.weight_hh, *biases, *initial], floating=True)
        (inputs, input_weight, hidden_weight), rest = operands[:3], iter(operands[3:])
        input_bias, hidden_bias = (
            None if one is None else next(rest) for one in (self.bias_ih, self.bias_hh)
        )
        state = list(rest)
        shape = cell(inputs.shape, self.input_size, self.hidden_size, [part.shape for part in state])
        state = state or [literal(0, inputs.dtype, shape)] * 2
        projections = affine(inputs, input_weight, input_bias), affine(state[0], hidden_weight, hidden_bias)
        return [push(name, part, operands) for part in self._step(*projections, state)]


class RNNCell(_RecurrentCell[In, Out]):
    """One step of an `RNN`."""

    _gate_count = 1

    def __init__(
        self,
        input_size: In,
        hidden_size: Out,
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.nonlinearity = checked_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, dtype=dtype)

    def __call__(self, x: Input, hx: Input | None = None) -> AnyVariable:
        """The next hidden state, in the shapes that `LSTMCell` has."""
        return self._advance("rnn_cell", x, () if hx is None else (hx,))[0]

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return rnn_step(given, recurrent, self.nonlinearity)


class LSTMCell(_RecurrentCell[In, Out]):
    """One step of an `LSTM`."""

    _gate_count = 4

    def __call__(self, x: Input, hx: tuple[Input, Input] | None = None) -> tuple[AnyVariable, AnyVariable]:
        """The next hidden and cell states `[batch, hidden_size]`, from `[batch, input_size]`.

        The batch is optional. The states start as zeros without `hx`.
        """
        hidden, memory = self._advance("lstm_cell", x, state_pair(hx))
        return hidden, memory

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return lstm_step(given, recurrent, state[1])


class GRUCell(_RecurrentCell[In, Out]):
    """One step of a `GRU`."""

    _gate_count = 3

    def __call__(self, x: Input, hx: Input | None = None) -> AnyVariable:
        """The next hidden state, in the shapes that `LSTMCell` has."""
        return self._advance("gru_cell", x, () if hx is None else (hx,))[0]

    def _step(self, given: Value, recurrent: Value, state: Sequence[Value]) -> list[Value]:
        return gru_step(given, recurrent, state[0])
