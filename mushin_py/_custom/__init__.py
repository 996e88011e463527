"""Users' own operations, and their own kernels."""
