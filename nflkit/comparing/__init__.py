"""Comparing systems: training each with several seeds, judging them on the same rows, and saying which to use."""
