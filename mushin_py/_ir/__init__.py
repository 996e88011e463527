"""The lazy value graph: what is still to compute."""
