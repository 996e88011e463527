"""Each way that a length is taken apart, and the short-time transform. The table has the options."""

import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose

import mushin_py as mu

RANDOM = np.random.default_rng(0)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def pytest_generate_tests(metafunc):
    if "length" in metafunc.fixturenames:
        # Small factors, a prime, twice a prime, and one that is cut up.
        lengths = [2 * 3 * 5 * 7, 4093, 2 * 47, 43 * 1024]
        whole = metafunc.config.getoption("--whole-table")
        metafunc.parametrize("length", [*range(1, 101), *lengths, 65_537, 2**20] if whole else lengths)
        metafunc.parametrize("dtype", [mu.float32, mu.float64] if whole else [mu.float32])


@batched
def test_every_length_is_accurate_there_and_back(length, dtype):
    signal = RANDOM.normal(size=(17 if length < 5000 else 1, length)).astype(dtype.numpy)
    spectrum = mu.fft.rfft(mu.Constant(signal, dtype))
    found = yield [spectrum, mu.fft.irfft(spectrum, length)]
    assert error(found[0], np.fft.rfft(signal.astype(np.longdouble))) < 5 * np.finfo(dtype.numpy).eps
    assert error(found[1], signal) < 8 * np.finfo(dtype.numpy).eps


@pytest.mark.parametrize("samples", [1, 2, 9, 10])
@batched
def test_the_spectrum_of_a_real_signal_is_exactly_symmetric(samples):
    signal = RANDOM.normal(size=(3, samples)).astype(np.float32)
    found = yield [mu.fft.fft(signal), mu.fft.ifft(signal)]
    for spectrum, expected in zip(found, [np.fft.fft(signal), np.fft.ifft(signal)], strict=True):
        assert error(spectrum, expected) < 1e-6
        assert (spectrum == spectrum[:, -np.arange(samples)].conj()).all()


def test_a_nan_stays_in_its_row():
    signal = np.ones((3, 12), np.float32)
    signal[1, 5] = np.nan
    assert np.isnan(mu.fft.rfft(signal).numpy()).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 16, "win_length": 13, "hop_length": 3, "normalized": True},
        {"n_fft": 9, "win_length": 9, "center": False, "onesided": False},
    ],
    ids=str,
)
def test_the_short_time_transform_and_its_gradients_are_those_of_pytorch(options):
    torch = pytest.importorskip("torch")
    arrays = RANDOM.normal(size=(2, 49)), RANDOM.uniform(0.5, 1, options["win_length"])

    def through(library, signal, window):
        spectra = library.stft(signal, window=window, return_complex=True, **options)
        back = library.istft(spectra * spectra.abs(), window=window, length=47, **options)
        back.sin().sum().backward()
        return spectra, back, signal.grad, window.grad

    ours = through(mu.fft, *[mu.Variable(array, mu.float64) for array in arrays])
    theirs = through(torch, *[torch.tensor(array, requires_grad=True) for array in arrays])
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found.numpy(), expected.detach().numpy(), rtol=1e-9, atol=1e-10)


def test_a_sample_that_no_window_sees_is_named():
    spectra = mu.fft.stft(np.ones(32), 8, window=np.hanning(9)[:-1], center=False)
    with pytest.raises(IndexError, match="cannot recover sample 0"):
        mu.fft.istft(spectra, 8, window=np.hanning(9)[:-1], center=False).numpy()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("fft(x, 0)", "at least 1 sample"),
        ("irfft(x[:, :1])", "at least 1 sample, not 0"),
        ("fft(x[0, 0])", "a scalar has no axes"),
        ("fftn(x, (2, 2), (0,))", "2 lengths for 1 axes"),
        ("fft(x, norm='unit')", "norm is"),
        ("stft(x, 16, center=False)", "shorter than n_fft"),
        ("stft(x, 4, window=x[0])", "win_length is 4"),
        ("istft(x, 8)", "needs 8 or 5 frequencies"),
    ],
)
def test_bad_arguments_are_refused(call, reason):
    with pytest.raises(ValueError, match=reason):
        eval(f"mu.fft.{call}", {"mu": mu, "x": mu.ones(3, 5)})
