"""Sparse matrices."""

__all__: list[str] = []
