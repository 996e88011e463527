"""The primitives of `mu.linalg`. Derivatives come from closed forms, so none goes through an iteration."""
