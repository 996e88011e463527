"""ONNX's node tests, read from the installed `onnx` package, on our functions and at its tolerances.

A plain case is one operator. An expanded case is the same data through the graph that defines that operator.
`pytest tests/conformance -n0 -s --whole-table` runs all, and prints the totals and what has no counterpart.
"""

import contextlib
import functools
import importlib
import pkgutil
import warnings
from collections import Counter

import numpy as np
import onnx_arithmetic  # noqa: F401
import onnx_arranging  # noqa: F401
import onnx_layers  # noqa: F401
from batching import TESTS_PER_PROGRAM
from onnx.backend.test.case import node as definitions
from onnx.backend.test.runner import Runner
from onnx_graphs import array_of, run, tensor_of, why_not
from onnx_misses import cause_of
from seed import sample

from mushin_py._runtime.realize import realize
from mushin_py._tensor import value_of

#: These work out their expected results in Python loops, for longer than all the others together.
SLOW_TO_LOAD = {"lppool", "maxpool"}


@functools.cache
def load(whole):
    """Importing the module of an operator adds its cases to a list."""
    with warnings.catch_warnings(action="ignore"):
        if whole:
            return list(definitions.collect_testcases())
        for module in pkgutil.iter_modules(definitions.__path__):
            if module.name not in SLOW_TO_LOAD:
                importlib.import_module(f"{definitions.__name__}.{module.name}")
    return list(definitions._NodeTestCases)


def kind(case):
    return "expanded" if "_expanded" in case.name else "plain"


def lack(case):
    return why_not(case.model.graph, case.data_sets[0][0])


def results_of(case):
    return run(case.model.graph, {}, *map(tensor_of, case.data_sets[0][0]))


def faults(cases):
    """What is wrong with each case that is not right. An error counts as much as a wrong number."""
    results, wrong = {}, {}
    for case in cases:
        try:
            results[case.name] = results_of(case)
        except Exception as error:
            wrong[case.name] = repr(error)
    # If the shared program fails, each case computes its own results, and the error lands on its cause.
    with contextlib.suppress(Exception):
        realize([value_of(tensor).node for tensors in results.values() for tensor in tensors])
    for case in cases:
        if case.name in results:
            expected = list(map(array_of, case.data_sets[0][1]))
            try:
                arrays = [tensor.numpy() for tensor in results[case.name]]
                Runner.assert_similar_outputs(expected, arrays, case.rtol, case.atol)
            except Exception as error:
                wrong[case.name] = str(error)
    return wrong


def test_a_thousand_single_operators_have_a_counterpart(request):
    cases = load(request.config.getoption("--whole-table"))
    assert sum(kind(case) == "plain" and not lack(case) for case in cases) >= 1000


def test_a_result_just_outside_the_tolerance_is_wrong():
    (case,) = [case for case in load(False) if case.name == "test_identity"]
    (x,), _ = case.data_sets[0]
    nudged = [
        type(case)(**{**vars(case), "data_sets": [([x], [x * np.float32(by)])]}) for by in (1.0005, 1.002)
    ]
    assert [list(faults([each])) for each in nudged] == [[], ["test_identity"]]


def test_no_case_is_wrong_by_a_fault_of_ours(request):
    cases = load(request.config.getoption("--whole-table"))
    lacks = {case.name: lack(case) for case in cases}
    chosen, wrong = sample([case for case in cases if not lacks[case.name]], request.config, share=32), {}
    for start in range(0, len(chosen), TESTS_PER_PROGRAM):
        wrong |= faults(chosen[start : start + TESTS_PER_PROGRAM])

    for group in ("plain", "expanded"):
        tried = Counter(case.name in wrong for case in chosen if kind(case) == group)
        reasons = Counter(lacks[case.name] for case in cases if kind(case) == group)
        total, untried = reasons.total(), reasons.pop(None) - tried.total()
        print(
            f"\n{group}: {tried[False]} right, {tried[True]} wrong, {untried} outside the sample,",
            f"{reasons.total()} with no counterpart, {total} in all",
        )
        print(*[f"{count:5} {reason}" for reason, count in sorted(reasons.items())], sep="\n")
    assert chosen
    unexplained = [f"{name}: {fault}" for name, fault in wrong.items() if not cause_of(name)]
    assert not unexplained, "\n".join(unexplained)
    for case in chosen:
        if case.name in wrong:
            (inputs, (expected,)), (ours,) = case.data_sets[0], results_of(case)
            cause_of(case.name)(case, inputs, expected, ours.numpy())
