"""The rows of `mu.fft`."""

ROWS = []
