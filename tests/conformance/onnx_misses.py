"""The cases that we miss for a cause within ONNX. They count as wrong, and each cause is checked."""

import re

import numpy as np
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator


def expects_rounding_errors(case, inputs, expected, ours):
    """Where the transform is 0, it holds NumPy's rounding errors in float32, which exceed the tolerance."""
    spectrum = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    exact = np.stack([spectrum.real, spectrum.imag], axis=-1)
    noise = ~np.isclose(exact, expected, case.rtol, case.atol)
    assert noise.any() and np.abs(exact[noise]).max() < 1e-12
    assert_allclose(ours[~noise], expected[~noise], case.rtol, case.atol)
    assert np.abs(ours[noise]).max() < np.finfo(np.float32).eps * np.abs(exact).max()


def graph_loses_digits(case, inputs, expected, ours):
    """Before version 29 it takes the logarithm of 1 + tiny, and ONNX's own evaluator misses as we do."""
    feeds = {value.name: array for value, array in zip(case.model.graph.input, inputs, strict=True)}
    (theirs,) = ReferenceEvaluator(case.model).run(None, feeds)
    assert not np.allclose(theirs, expected, case.rtol, case.atol)
    assert_allclose(ours, theirs, case.rtol, case.atol)


def rounds_the_other_way(case, inputs, expected, ours):
    """Its softmax rounds to float16 at each step, and ours once. Ours ends nearer to the exact result."""
    query, key, value = (each.astype(np.float64) for each in inputs)
    weights = np.tril(np.exp(query @ key.mT / query.shape[-1] ** 0.5))
    exact = weights / weights.sum(-1, keepdims=True) @ value
    assert np.abs(ours / exact - 1).max() < np.abs(expected / exact - 1).max() < case.rtol


CAUSES = {
    r"test_dft_inverse(_opset19)?": expects_rounding_errors,
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": graph_loses_digits,
    r"test_attention_4d_causal_fp16_expanded": rounds_the_other_way,
}


def cause_of(name):
    return next((cause for pattern, cause in CAUSES.items() if re.fullmatch(pattern, name)), None)
