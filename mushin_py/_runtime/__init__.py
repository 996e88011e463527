"""Devices, memory, programs and launches. Only this package imports pyopencl, and only on first use."""
