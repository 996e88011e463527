"""Linear algebra on matrices and on batches of them."""

__all__: list[str] = []
