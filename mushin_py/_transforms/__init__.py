"""Functions from functions to functions: derivatives in both directions, and batching."""
