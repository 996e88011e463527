"""`jit`: record a function's kernels and its effects on state once, and replay them."""
