"""Every row of the table of operations, exported and run against its NumPy reference."""

import re

import numpy as np
import pytest
from rows import Case, assert_matches, constant
from running import Exported
from table import TABLE
from test_table_values import awkward_arrays, has_awkward_floats

import mushin_py as mu

#: ONNX has these in float64, and ONNX Runtime does not.
ONLY_FLOAT32 = re.compile(r"\b(a(sin|cos|tan)[h2]?|sinh|cosh|tan|angle)\(")


def cases_of(row, whole):
    """Each type on one sample that is drawn for it, and the first on the empty ones. With `whole`, all."""
    floating = [mu.float32] if ONLY_FLOAT32.search(row.call) else [mu.float32, mu.float64]
    dtypes = [*floating * row.floating, *row.exact]
    generator = row.generator("export")
    for dtype in dtypes if row.samples[0] else dtypes[:1]:
        cases = [Case(row, sample, dtype) for sample in row.samples]
        filled = [case for case in cases if has_awkward_floats(case)] or cases
        empty = [case for case in cases if case not in filled and dtype is dtypes[0]]
        for case in cases if whole else [filled[generator.integers(len(filled))], *empty]:
            try:
                case.expect(case.arrays())
            except TypeError:
                # Neither NumPy nor we do this to booleans.
                continue
            yield case


def trials(case):
    """Plain operands, and awkward ones wherever NumPy is a measure of the result."""
    yield case.arrays()
    exact = not case.dtype.is_floating
    if case.dtype is mu.bool or not has_awkward_floats(case):
        return
    if not exact or case.expect(case.arrays()).dtype.kind != "f":
        arrays = awkward_arrays(case)
        if exact and "y" in case.row.positive:
            arrays[1] = np.maximum(arrays[1], 0)
        yield [np.asarray(array) for array in arrays]


@pytest.mark.parametrize("row", [r for r in TABLE if r.exported and not r.random], ids=lambda row: row.call)
def test_a_row_matches_numpy(row, path, request):
    whole = request.config.getoption("--whole-table")
    runs = [(case, arrays) for case in cases_of(row, whole) for arrays in trials(case)]
    operands = [[constant(array) for array in arrays] for _, arrays in runs]
    # One model for all, since starting a session takes longer than running it.
    mu.export_onnx(lambda operands: [row.run(*each) for each in operands], (operands,), path)
    results = Exported(path)(*[array for _, arrays in runs for array in arrays])
    for (case, arrays), actual in zip(runs, results if len(runs) > 1 else [results], strict=True):
        expected = case.expect(arrays)
        if row.regrouped:
            actual, expected = (np.where(np.isinf(each), np.nan, each) for each in (actual, expected))
        try:
            assert_matches(actual, expected)
        except AssertionError as error:
            error.add_note(f"{case} of {arrays}")
            raise


@pytest.mark.parametrize("row", [row for row in TABLE if row.random], ids=lambda row: row.call)
def test_a_random_row_is_refused(row, path):
    operands = tuple(map(constant, Case(row, row.samples[-1]).arrays()))
    with pytest.raises(mu.ExportError, match="random draws"):
        mu.export_onnx(row.run, operands, path)


@pytest.mark.parametrize("row", [row for row in TABLE if not row.exported], ids=lambda row: row.call)
def test_a_row_that_onnx_lacks_is_refused(row, path):
    operands = tuple(map(constant, Case(row, row.samples[0]).arrays()))
    with pytest.raises(mu.ExportError, match="ONNX has no operator for"):
        mu.export_onnx(row.run, operands, path)
