"""Derivatives of functions, in forward and reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, overload

from mushin_py import _shapes as shapes
from mushin_py._errors import DTypeError, ShapeError
from mushin_py._ops.sources import literal
from mushin_py._tensor import Array, Scalar, Tensor, Unknown, Variable
from mushin_py._transforms.differentiation import AnyFunction, Differentiation, directions, wrapping
from mushin_py._transforms.signatures import Argnums, Aux, In, Out, Rest, Tree


def _gradient(trace: Differentiation, name: str) -> Any:
    if trace.result is not ...:
        raise TypeError(
            f"{name} needs a function that returns one scalar, not {type(trace.result).__name__}"
            + ": pass has_aux=True to return more" * isinstance(trace.result, tuple)
        )
    (result,) = trace.results
    if result.shape:
        raise ShapeError(
            f"{name} needs a scalar result, not {shapes.format_shape(result.shape)}: "
            "use `sum` or `mean`, or mu.jacobian"
        )
    if result.dtype.is_complex:
        raise DTypeError(f"{name} needs a real result, not {result.dtype}: take `.abs()` or `.real`")
    return trace.backward([literal(1, result.dtype)], "grad")


@overload
def grad(
    function: Callable[Concatenate[Variable[*In], Rest], Tensor[()]], argnums: Literal[0] = 0
) -> Callable[Concatenate[Tensor[*In] | Array | Scalar, Rest], Variable[*In]]: ...
@overload
def grad(function: Callable[..., Tensor[()]], argnums: Argnums = 0) -> Callable[..., Unknown]: ...
@overload
def grad(
    function: Callable[Concatenate[Variable[*In], Rest], tuple[Tensor[()], Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[Tensor[*In] | Array | Scalar, Rest], tuple[Variable[*In], Aux]]: ...
@overload
def grad(
    function: Callable[..., tuple[Tensor[()], Aux]], argnums: Argnums = 0, *, has_aux: Literal[True]
) -> Callable[..., tuple[Unknown, Aux]]: ...
@overload
def grad(function: AnyFunction, argnums: Argnums = 0, *, has_aux: bool) -> Callable[..., Unknown]: ...
def grad(function: AnyFunction, argnums: Argnums = 0, *, has_aux: bool = False) -> AnyFunction:
    """The gradient of a function with a scalar result, as a function of the same arguments.

    It has the shapes and containers of the argument at `argnums`. A tuple of positions gives a tuple.
    With `has_aux`, `function` returns `(scalar, aux)`, and the result is `(gradient, aux)`.
    """

    def gradient(*arguments: Any, **keywords: Any) -> Any:
        trace = Differentiation.of_call("grad", function, argnums, arguments, keywords, has_aux)
        return (_gradient(trace, "grad"), trace.aux) if has_aux else _gradient(trace, "grad")

    return wrapping(function, gradient)


@overload
def value_and_grad(
    function: Callable[Concatenate[Variable[*In], Rest], Tensor[()]], argnums: Literal[0] = 0
) -> Callable[Concatenate[Tensor[*In] | Array | Scalar, Rest], tuple[Variable[()], Variable[*In]]]: ...
@overload
def value_and_grad(
    function: Callable[..., Tensor[()]], argnums: Argnums = 0
) -> Callable[..., tuple[Variable[()], Unknown]]: ...
@overload
def value_and_grad(
    function: Callable[Concatenate[Variable[*In], Rest], tuple[Tensor[()], Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[
    Concatenate[Tensor[*In] | Array | Scalar, Rest], tuple[tuple[Variable[()], Aux], Variable[*In]]
]: ...
@overload
def value_and_grad(
    function: Callable[..., tuple[Tensor[()], Aux]], argnums: Argnums = 0, *, has_aux: Literal[True]
) -> Callable[..., tuple[tuple[Variable[()], Aux], Unknown]]: ...
@overload
def value_and_grad(
    function: AnyFunction, argnums: Argnums = 0, *, has_aux: bool
) -> Callable[..., tuple[Unknown, Unknown]]: ...
def value_and_grad(function: AnyFunction, argnums: Argnums = 0, *, has_aux: bool = False) -> AnyFunction:
    """Like `grad`, but the new function returns `(value, gradient)`, from one call of `function`.

    With `has_aux`, that is `((value, aux), gradient)`.
    """

    def both(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        trace = Differentiation.of_call("value_and_grad", function, argnums, arguments, keywords, has_aux)
        return (trace.value(), trace.aux) if has_aux else trace.value(), _gradient(trace, "value_and_grad")

    return wrapping(function, both)


def _trace(name: str, function: AnyFunction, primals: Sequence[Any]) -> Differentiation:
    return Differentiation(name, lambda arguments: function(*arguments), tuple(primals))


@overload
def jvp(
    function: Callable[[Variable[*In]], Tensor[*Out]],
    primals: tuple[Tensor[*In] | Array | Scalar],
    tangents: tuple[Tensor[*In] | Array | Scalar],
) -> tuple[Variable[*Out], Variable[*Out]]: ...
@overload
def jvp(
    function: Callable[..., Tensor[*Out]], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Variable[*Out], Variable[*Out]]: ...
@overload
def jvp(
    function: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Unknown, Unknown]: ...
def jvp(function: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction of `tangents`: forward mode.

    Both are tuples with an entry for each argument, and a tangent has its primal's shape.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes a tuple of primals and a tuple of tangents: write `jvp(f, (x,), (v,))`")
    trace = _trace("jvp", function, primals)
    return trace.value(), trace.forward(tangents, "tangents")


@overload
def linearize(
    function: Callable[[Variable[*In]], Tensor[*Out]], primal: Tensor[*In] | Array | Scalar, /
) -> tuple[Variable[*Out], Callable[[Tensor[*In] | Array | Scalar], Variable[*Out]]]: ...
@overload
def linearize(
    function: Callable[..., Tensor[*Out]], /, *primals: Any
) -> tuple[Variable[*Out], Callable[..., Variable[*Out]]]: ...
@overload
def linearize(function: AnyFunction, /, *primals: Any) -> tuple[Unknown, Callable[..., Unknown]]: ...
def linearize(function: AnyFunction, /, *primals: Any) -> tuple[Any, AnyFunction]:
    """`function(*primals)`, and the linear map from one tangent for each primal to the result's tangent.

    The map may be called any number of times, and does not call `function` again.
    """
    trace = _trace("linearize", function, primals)
    apply = trace.linear_map()

    def linear_map(*tangents: Any) -> Any:
        return apply(tangents)

    return trace.value(), linear_map


@overload
def vjp(
    function: Callable[[Variable[*In]], Tensor[*Out]], primal: Tensor[*In] | Array | Scalar, /
) -> tuple[Variable[*Out], Callable[[Tensor[*Out] | Array | Scalar], tuple[Variable[*In]]]]: ...
@overload
def vjp(
    function: Callable[..., Tensor[*Out]], /, *primals: Any
) -> tuple[Variable[*Out], Callable[[Tensor[*Out] | Array | Scalar], tuple[Unknown, ...]]]: ...
@overload
def vjp(function: AnyFunction, /, *primals: Any) -> tuple[Unknown, Callable[[Any], tuple[Unknown, ...]]]: ...
def vjp(function: AnyFunction, /, *primals: Any) -> tuple[Any, AnyFunction]:
    """`function(*primals)`, and its pullback: reverse mode.

    The pullback takes a cotangent shaped like the result, and returns a tuple with one for each primal.
    It may be called any number of times.
    """
    trace = _trace("vjp", function, primals)

    def pullback(cotangent: Any) -> Any:
        return trace.backward(directions(trace.result, trace.results, cotangent, "the cotangent"), "vjp")

    return trace.value(), pullback


@overload
def hvp(
    function: Callable[[Variable[*In]], Tensor[()]],
    x: Tensor[*In] | Array | Scalar,
    v: Tensor[*In] | Array | Scalar,
) -> Variable[*In]: ...
@overload
def hvp(function: Callable[[Any], Tensor[()]], x: Tree, v: Tree) -> Unknown: ...
def hvp(function: AnyFunction, x: Any, v: Any) -> Any:
    """The Hessian of a scalar function at `x`, times `v`, without forming the Hessian. It has x's shape."""
    return Differentiation(
        "hvp", lambda at: _gradient(Differentiation("hvp", function, at), "hvp"), x
    ).forward(v, "v")
