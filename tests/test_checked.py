"""`mu.checked`. No value is read, so nothing here runs a kernel."""

from collections.abc import Sequence
from typing import Annotated, Any, NewType
from typing import Literal as L

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn, zeros
from mushin_py.typing import Add, B, Batch, D, Div, Mul, N, T

Time = NewType("Time", int)


@mu.checked
def project(x: Tensor[B, D], weight: Variable[D, L[3]], note: str = "") -> Variable[B, L[3]]:
    """A product."""
    return x @ weight


def test_a_fitting_call_is_untouched():
    assert project(zeros(5, 4), weight=zeros(4, 3).unfreeze()).shape == (5, 3)
    assert project(zeros(0, 1), zeros(1, 3).unfreeze()).shape == (0, 3)
    assert (project.__name__, project.__doc__) == ("project", "A product.")


@pytest.mark.parametrize(
    ("x", "weight", "message"),
    [
        ((5, 4), (2, 3), "cannot pass [2, 3] to project, whose weight is [D, 3]: 2 != 4 (D is 4)"),
        ((5, 4), (4, 2), "cannot pass [4, 2] to project, whose weight is [D, 3]: 2 != 3"),
        ((4,), (4, 3), "cannot pass [4] to project, whose x is [B, D]: rank 1 != rank 2"),
    ],
)
def test_a_wrong_shape_names_the_parameter(x, weight, message):
    with pytest.raises(mu.ShapeError) as caught:
        project(zeros(*x), zeros(*weight).unfreeze())
    assert str(caught.value) == message


def test_a_wrong_kind_is_a_type_error():
    with pytest.raises(TypeError, match="cannot pass a Constant to project, whose weight is a Variable"):
        project(zeros(5, 4), zeros(4, 3))
    with pytest.raises(TypeError, match="ndarray to project, whose x is a Tensor"):
        project(np.zeros((5, 4)), zeros(4, 3).unfreeze())


def test_the_result_is_checked_with_arithmetic():
    @mu.checked
    def merge(x: "Tensor[B, T]", result: Any) -> tuple[Tensor[Mul[B, T]], Constant[Add[Div[T, L[2]], L[1]]]]:
        return result

    merge(zeros(3, 5), (zeros(15), zeros(3)))
    with pytest.raises(
        mu.ShapeError, match=r"return \[8\] from merge as \[B\*T\]: 8 != 15 \(B is 3, T is 5\)"
    ):
        merge(zeros(3, 5), (zeros(8), zeros(3)))
    with pytest.raises(TypeError, match="return a Variable from merge as a Constant"):
        merge(zeros(3, 5), (zeros(15), zeros(3).unfreeze()))
    with pytest.raises(TypeError, match="return a Constant from merge as a tuple of 2"):
        merge(zeros(3, 5), zeros(15))


@mu.checked
def many(
    n: N,
    x: Tensor[*Batch, Mul[L[2], N]],
    *rest: Tensor[*Batch],
    mask: Constant[Time] | Constant[Time, Time] | None = None,
    items: Sequence[Annotated[Tensor[Time, int], "a note"]] = (),
    table: dict[str, tuple[Tensor[()], ...]] | None = None,
    scale: Tensor[()] | float = 1.0,
    **others: Tensor[*tuple[Any, ...], N],
) -> Tensor:
    return x


@pytest.mark.parametrize(
    ("rest", "options", "reason"),
    [
        ([(5, 6), (5, 6)], {}, None),
        ([(5, 6), (5, 7)], {}, r"7 != 6 \(\*Batch is \[5, 6\]\)"),
        ([], {"mask": None, "scale": 2.0, "table": None}, None),
        ([], {"mask": zeros(3, 3), "items": [zeros(3, 1), zeros(3, 2)], "scale": zeros()}, None),
        ([], {"mask": zeros(3), "items": [zeros(3, 1), zeros(4, 2)]}, "4 != 3"),
        ([], {"mask": zeros(3, 4)}, "whose mask is"),
        ([], {"table": {"a": (zeros(), zeros(1))}}, "rank 1 != rank 0"),
        ([], {"scale": zeros(2)}, "whose scale is"),
        ([], {"a": zeros(2), "b": zeros(9, 2)}, None),
        ([], {"a": zeros(2, 9)}, "9 != 2"),
    ],
)
def test_variables_are_shared_by_all_forms_of_parameter(rest, options, reason):
    arguments = 2, zeros(5, 6, 4), *map(zeros, rest)
    if reason is None:
        assert many(*arguments, **options) is arguments[1]
    else:
        with pytest.raises(mu.ShapeError, match=reason):
            many(*arguments, **options)


def test_an_integer_binds_its_variable():
    with pytest.raises(mu.ShapeError, match=r"4 != 6 \(N is 3\)"):
        many(3, zeros(4))


class Model(nn.Module):
    def __init__(self):
        self.weight = zeros(4, 3).unfreeze()

    @mu.checked
    def __call__(self, x: Tensor[B, L[4]]) -> Variable[B, L[3]]:
        return project(x, self.weight)


@pytest.mark.parametrize("inference", [True, False])
def test_inside_a_frozen_model_a_variable_may_be_a_constant(inference):
    frozen = Model().freeze(inference)
    assert type(frozen(zeros(2, 4))) is Constant
    with pytest.raises(mu.ShapeError, match="5 != 4"):
        frozen(zeros(2, 5))
    with pytest.raises(TypeError, match="whose weight is a Variable"):
        project(zeros(2, 4), frozen.weight)


def test_transforms_show_it_one_example():
    assert mu.vmap(project, in_axes=(0, None))(zeros(7, 5, 4), zeros(4, 3).unfreeze()).shape == (7, 5, 3)


def test_it_refuses_what_is_not_a_function():
    with pytest.raises(TypeError, match="needs a function"):
        mu.checked(Model)
