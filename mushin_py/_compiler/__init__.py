"""From a graph's structure to kernels and a plan for running them. It needs no device."""
