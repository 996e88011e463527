"""The rows of `mu.linalg`."""

ROWS = []
