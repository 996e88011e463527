"""The hooks that mypy calls, and what each kind of call is handed to."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, Final, cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errors import Errors
from mypy.options import Options
from mypy.plugin import (
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
    Plugin,
    ReportConfigContext,
)
from mypy.semanal import SemanticAnalyzer
from mypy.subtypes import is_equivalent
from mypy.types import CallableType, Instance, Overloaded, Type, UnionType, UnpackType, get_proper_type

from mushin_py import _shapes as shapes
from mushin_py._errors import ShapeError
from mushin_py._shapes.variadic import ANY_SHAPE, at_any_rank
from mushin_py.mypy_plugin._allowances import (
    of_any_layers,
    replaced_module,
    taking_constants,
    watch_returns,
)
from mushin_py.mypy_plugin._calls import Call
from mushin_py.mypy_plugin._einops import of_any_shape
from mushin_py.mypy_plugin._following import Follower
from mushin_py.mypy_plugin._lists import GROWING, accept_any_item, as_item, widen
from mushin_py.mypy_plugin._loops import blur_argument, is_one_of_several
from mushin_py.mypy_plugin._modules import FROZEN, MODULE, SEQUENTIAL, frozen_attribute, is_module
from mushin_py.mypy_plugin._reports import FAULT, check_return, report, report_unknown, unwatched
from mushin_py.mypy_plugin._routes import Route, find_route, has_own_signature, is_frozen_member
from mushin_py.mypy_plugin._scopes import ScopeIndex
from mushin_py.mypy_plugin._signatures import Erased, Solver, erase, is_dimension
from mushin_py.mypy_plugin._sparse import SPARSE_MATRIX, SPARSE_METHODS, as_dense, call_sparse
from mushin_py.mypy_plugin._types import (
    ANY,
    FORMULAS,
    KINDS,
    PACKAGE,
    is_formula,
    is_tensor,
    tensors_in,
    walk,
)
from mushin_py.mypy_plugin._values import Evaluator

_FOREIGN: Final = sys.stdlib_module_names | {"numpy"}
_TENSOR: Final = f"{PACKAGE}_tensor."
_SHAPED: Final = (
    f"{FORMULAS}.",
    *[f"{PACKAGE}{name}." for name in ("_tensor", "_transforms", "fft", "linalg", "nn", "sparse")],
)


class ShapePlugin(Plugin):
    """Fills in the shape of each result, and reports the shapes that do not fit."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._checker: TypeChecker | None = None
        self._scopes: dict[nodes.FuncItem | nodes.MypyFile, ScopeIndex] = {}
        self._erased: dict[nodes.Context, Erased] = {}  # between the two hooks of a call
        self._captured: dict[nodes.Context, list[str]] = {}
        self._moment: object = None  # no name has changed its type since `_results` was emptied
        self._results: dict[object, Type] = {}
        self._verdicts: dict[str, tuple[Type, bool]] = {}
        self._follower = Follower(options)
        self._followed: dict[str, object] = {}

    def report_config_data(self, ctx: ReportConfigContext) -> list[int | None]:
        """A module's verdict depends on the bodies of those it imports, which mypy's cache ignores."""
        return [_fingerprint(), self._follower.version(ctx.id, ctx.path)]

    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        """A module of classes with no annotations has no call that mypy asks about."""

        def follow(ctx: ClassDefContext) -> None:
            api = cast(SemanticAnalyzer, ctx.api)
            self._follow(api.cur_mod_node, api.errors, api.options, None)

        return follow if fullname == MODULE and not self.options.fine_grained_incremental else None

    def _follow(self, tree: nodes.MypyFile, errors: Errors, options: Options, occasion: object) -> None:
        if self._followed.get(tree.path, self) is not occasion:
            self._followed[tree.path] = occasion
            try:
                self._follower.report(tree, errors, options)
            except Exception as fault:
                with unwatched(errors):
                    errors.report(1, 0, f"the plugin failed here: {fault!r}", FAULT)

    def _follow_current(self) -> None:
        """mypy has no hook for a module, so its first call stands in for one."""
        if checker := cast(TypeChecker | None, checker_state.type_checker):
            watch_returns(checker.msg.errors)
            # The daemon checks single functions again, and forgets the errors that each gave.
            occasion = checker.binder if self.options.fine_grained_incremental else None
            self._follow(checker.tree, checker.msg.errors, checker.options, occasion)

    def get_additional_deps(self, file: nodes.MypyFile) -> list[tuple[int, str, int]]:
        return [(10, FORMULAS, -1)] if file.fullname == f"{_TENSOR}base" else []

    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], CallableType] | None:
        self._follow_current()
        if fullname.startswith("numpy."):
            return _guarded(self._for_numpy)
        if fullname.startswith("einops."):
            return _guarded(self._for_einops)
        return _guarded(self._before, fullname) if self._may_change(fullname) else None

    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], CallableType] | None:
        self._follow_current()
        if fullname in GROWING:
            return _guarded(accept_any_item)
        return _guarded(self._before, fullname) if self._may_change(fullname) else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return _guarded(self._after, fullname) if self._concerns(fullname) else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if fullname in GROWING:
            return _guarded(widen)
        return _guarded(self._after, fullname) if self._concerns(fullname) else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not fullname.startswith(PACKAGE):
            return _guarded(self._submodule) if self._holds_module(fullname) else None
        owner, _, name = fullname.rpartition(".")
        if (owner.startswith(_TENSOR) or owner == SPARSE_MATRIX) and name in ("T", "shape"):
            return _guarded(self._transposed if name == "T" else self._shape)
        return _guarded(self._frozen_attribute, name) if owner == FROZEN and is_frozen_member(name) else None

    def _may_change(self, fullname: str) -> bool:
        """Whether a signature may need changing. Most of the library's are gradual as they stand."""
        if fullname == SEQUENTIAL:
            return True
        return has_own_signature(fullname) if fullname.startswith(_SHAPED) else self._concerns(fullname)

    def _concerns(self, fullname: str) -> bool:
        """Whether a callee has to do with shapes. mypy runs only the first hook that is offered."""
        if fullname.partition(".")[0] in _FOREIGN and "." in fullname:
            return False
        owner, _, name = fullname.rpartition(".")
        if fullname.startswith(_SHAPED):
            return True
        found = self._modules and owner in self._modules and self._modules[owner].names.get(name)
        if not found:
            holder = "." in owner and self.lookup_fully_qualified(owner)
            if not holder or not isinstance(holder.node, nodes.TypeInfo):
                return " " not in fullname and "<" not in fullname  # it is local to a function
            found = holder.node.get(name)
        if found and isinstance(found.node, nodes.TypeInfo):
            if any(map(is_dimension, found.node.defn.type_vars)):
                return True
            found = found.node.get("__new__" if found.node.tuple_type else "__init__")
        signature = found and found.type
        if not signature:
            return False
        if self._verdicts.get(fullname, (None,))[0] is not signature:
            parts = walk(signature)
            verdict = any(is_dimension(p) or (type(p) is Instance and is_tensor(p)) for p in parts)
            self._verdicts[fullname] = signature, verdict
        return self._verdicts[fullname][1]

    def _evaluator(self, api: object) -> Evaluator | None:
        """None inside the library itself, whose code handles every shape at once."""
        checker = cast(TypeChecker, api)
        if checker.tree.fullname.startswith(PACKAGE):
            return None
        if checker is not self._checker or checker.options.fine_grained_incremental:
            self._checker = checker
            self._scopes.clear()
        return Evaluator(checker, self._scopes, self._captured)

    def _before(self, fullname: str, ctx: FunctionSigContext | MethodSigContext) -> CallableType:
        signature = ctx.default_signature
        evaluator = self._evaluator(ctx.api)
        if not evaluator:
            return signature
        if fullname == SEQUENTIAL and getattr(ctx.context, "arg_kinds", []).count(nodes.ARG_STAR) > 1:
            return of_any_layers(signature, evaluator.types)
        receiver = ctx.type if isinstance(ctx, MethodSigContext) else None
        route = find_route(fullname, receiver)
        if route and route.signature:
            return route.signature(signature)
        # Overloads may differ in nothing but their shapes.
        if not route and _is_overloaded(fullname, receiver, ctx.context, evaluator):
            return signature
        if found := erase(_undecorated(signature, ctx.context), evaluator.types):
            signature, self._erased[ctx.context] = found
        return signature

    def _after(self, fullname: str, ctx: FunctionContext | MethodContext) -> Type:
        """mypy comes back to a call for each overload of the calls around it, so results are kept."""
        erased = self._erased.pop(ctx.context, None)
        evaluator = self._evaluator(ctx.api)
        if not evaluator:
            return ctx.default_return_type
        binder = evaluator.checker.binder
        moment = binder, binder.version
        if moment != self._moment or isinstance(evaluator.checker.scope.current_function(), nodes.LambdaExpr):
            self._moment = moment
            self._results.clear()
        key = (
            ctx.context,
            fullname,
            getattr(ctx, "type", None),
            ctx.default_return_type,
            *map(tuple, ctx.arg_types),
        )
        if key in self._results:
            return self._results[key]
        with evaluator.checker.msg.filter_errors(filter_errors=False) as watcher:
            result = self._result(fullname, ctx, evaluator, erased)
        if not watcher.has_new_errors():  # or the next overload would seem to fit, and the error be lost
            self._results[key] = result
        return result

    def _result(
        self, fullname: str, ctx: FunctionContext | MethodContext, evaluator: Evaluator, erased: Erased | None
    ) -> Type:
        receiver = _receiver(ctx, evaluator) if isinstance(ctx, MethodContext) else None
        call = Call.of(_callee_name(fullname, ctx.context), ctx, evaluator, receiver)
        route = find_route(fullname, ctx.type if isinstance(ctx, MethodContext) else None)
        route = Route(partial(call_sparse, fullname)) if fullname in SPARSE_METHODS else route
        try:
            if erased:
                solver = Solver(call, erased)
                try:
                    if not route:  # a rule has the better words for a misfit
                        solver.match()
                finally:
                    call.declared = solver.result()
            result = route.result(call) if route else as_item(call, call.declared)
        except ShapeError as error:
            if not is_one_of_several(call):
                report(evaluator, str(error), ctx.context)
            # Nothing is known of the result, so that one bug gives one error.
            return evaluator.types.with_shape(call.declared, ANY_SHAPE)
        except shapes.Undecidable:
            result = call.declared
        if is_one_of_several(call):  # any of them may be the last
            result = evaluator.types.with_shape(result, ANY_SHAPE)
        blur_argument(call, result)
        report_unknown(call, result)
        check_return(evaluator, ctx.context, result)
        return result

    def _for_numpy(self, ctx: FunctionSigContext) -> CallableType:
        is_in_use = bool(self._modules) and KINDS.rstrip(".") in (self._modules or ())
        evaluator = self._evaluator(ctx.api) if is_in_use else None
        return (
            taking_constants(ctx.default_signature, evaluator.types) if evaluator else ctx.default_signature
        )

    def _for_einops(self, ctx: FunctionSigContext) -> CallableType:
        evaluator = self._evaluator(ctx.api)
        return of_any_shape(ctx, evaluator) if evaluator else ctx.default_signature

    def _holds_module(self, fullname: str) -> bool:
        """Whether this is an attribute of a user's module that holds another."""
        owner, _, name = fullname.rpartition(".")
        holder = (
            "." in owner and owner.partition(".")[0] not in _FOREIGN and self.lookup_fully_qualified(owner)
        )
        if not holder or not isinstance(holder.node, nodes.TypeInfo) or not holder.node.has_base(MODULE):
            return False
        member = holder.node.get(name)
        return bool(member and member.type and is_module(member.type))

    def _submodule(self, ctx: AttributeContext) -> Type:
        evaluator = self._evaluator(ctx.api) if ctx.is_lvalue else None
        return replaced_module(evaluator, ctx) if evaluator else ctx.default_attr_type

    def _frozen_attribute(self, name: str, ctx: AttributeContext) -> Type:
        if not self._evaluator(ctx.api):
            return ctx.default_attr_type
        return frozen_attribute(cast(TypeChecker, ctx.api), ctx.type, name, ctx.context)

    def _transposed(self, ctx: AttributeContext) -> Type:
        evaluator = self._evaluator(ctx.api)
        if not evaluator:
            return ctx.default_attr_type
        try:
            shape = at_any_rank(shapes.transpose, [evaluator.types.shape(as_dense(ctx.type))], {})
        except ShapeError as error:
            report(evaluator, str(error), ctx.context)
            return ctx.default_attr_type
        result = evaluator.types.with_shape(ctx.default_attr_type, shape)
        check_return(evaluator, ctx.context, result)
        return result

    def _shape(self, ctx: AttributeContext) -> Type:
        """Every size is an integer, though mypy knows that neither of `Any` nor of the items of `*Batch`."""
        evaluator = self._evaluator(ctx.api)
        if not evaluator:
            return ctx.default_attr_type
        types, integer = evaluator.types, evaluator.checker.named_type("builtins.int")
        items = [
            UnpackType(types.tuple_of(integer)) if isinstance(item, UnpackType) else item
            for item in types.size_types(types.shape(as_dense(ctx.type)))
        ]
        if len(items) == 1 and isinstance(items[0], UnpackType):
            return types.tuple_of(integer)
        return types.tuple([integer if item is ANY else item for item in items])


def _guarded(hook: Callable[..., Any], *arguments: str) -> Callable[[Any], Any]:
    """A fault in the plugin must not cost the user the rest of mypy's run, nor pass for a clean check."""

    def guarded(ctx: Any) -> Any:
        try:
            return hook(*arguments, ctx)
        except Exception as fault:
            message = f"the plugin failed here: {fault!r}"
            report(Evaluator(ctx.api, {}, {}), message, ctx.context, FAULT)
            return getattr(ctx, "default_signature", ANY)

    return guarded


@cache
def _fingerprint() -> int:
    """Changes with the rules, so that mypy does not trust a cache that other rules filled."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def _undecorated(signature: CallableType, context: nodes.Context) -> CallableType:
    """Restore the size arithmetic that mypy drops from a signature that goes through a `ParamSpec`."""
    callee = getattr(context.callee, "node", None) if isinstance(context, nodes.CallExpr) else None
    own = callee.func.type if isinstance(callee, nodes.Decorator) else None
    if isinstance(own, CallableType) and any(map(is_formula, walk(own))) and is_equivalent(own, signature):
        return own
    return signature


def _is_overloaded(
    fullname: str, receiver: Type | None, context: nodes.Context, evaluator: Evaluator
) -> bool:
    owner = get_proper_type(receiver)
    if isinstance(owner, Instance):
        member = owner.type.get(fullname.rpartition(".")[2])
        return not member or isinstance(get_proper_type(member.type), Overloaded)
    if not isinstance(context, nodes.CallExpr):
        return True
    return not isinstance(
        get_proper_type(evaluator.checker.lookup_type_or_none(context.callee)), CallableType
    )


def _receiver(ctx: MethodContext, evaluator: Evaluator) -> Type:
    """The receiver's type. mypy takes a union apart, but one branch alone would give false alarms."""
    context = ctx.context
    candidates: list[nodes.Expression] = []
    if isinstance(context, nodes.CallExpr) and isinstance(context.callee, nodes.MemberExpr):
        candidates = [context.callee.expr]
    elif isinstance(context, nodes.OpExpr):
        candidates = [context.left]
    elif isinstance(context, nodes.ComparisonExpr):
        candidates = context.operands[:1]
    elif isinstance(context, nodes.IndexExpr):
        candidates = [context.base]
    elif isinstance(context, nodes.OperatorAssignmentStmt):
        candidates = [context.lvalue]
    for candidate in candidates:
        whole = get_proper_type(evaluator.checker.lookup_type_or_none(candidate))
        if isinstance(whole, UnionType) and ctx.type in map(get_proper_type, whole.items):
            return UnionType([item for item in whole.items if any(tensors_in(item))] or [ctx.type])
    return ctx.type


def _callee_name(fullname: str, context: nodes.Context) -> str:
    """The callee as the user wrote it."""
    callee = context.callee if isinstance(context, nodes.CallExpr) else None
    if isinstance(callee, nodes.NameExpr):
        return callee.name
    if isinstance(callee, nodes.MemberExpr):
        return f"{callee.expr.name}.{callee.name}" if isinstance(callee.expr, nodes.NameExpr) else callee.name
    return fullname.removesuffix(".__call__").rpartition(".")[2].partition("@")[0]
