"""Walks over the tape: linearize, transpose, accumulate, and run again on other inputs."""
