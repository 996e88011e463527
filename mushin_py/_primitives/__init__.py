"""The few operations that all others are made of, as functions from Values to a Value.

They trust their callers: shapes, axes (never negative) and types are checked by the tensor operations.
"""
