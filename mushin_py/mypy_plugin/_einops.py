"""einops promises a result of its operand's type, and so of its shape. Only the evaluator knows better."""

from __future__ import annotations

from mypy.expandtype import expand_type
from mypy.plugin import FunctionSigContext
from mypy.types import CallableType

from mushin_py._shapes.variadic import ANY_SHAPE
from mushin_py.mypy_plugin._modules import kind_following
from mushin_py.mypy_plugin._types import ANY, tensors_in
from mushin_py.mypy_plugin._values import Evaluator


def of_any_shape(ctx: FunctionSigContext, evaluator: Evaluator) -> CallableType:
    """The signature of one of its functions, which for tensors keeps only their kind."""
    signature = ctx.default_signature
    tensors = [tensor for group in ctx.args for each in group for tensor in tensors_in(evaluator.type(each))]
    if not tensors or len(signature.variables) != 1:
        return signature
    variable, result = signature.variables[0].id, evaluator.types.tensor(kind_following(tensors), ANY_SHAPE)
    return signature.copy_modified(
        arg_types=[expand_type(each, {variable: ANY}) for each in signature.arg_types],
        ret_type=expand_type(signature.ret_type, {variable: result}),
        variables=[],
    )
