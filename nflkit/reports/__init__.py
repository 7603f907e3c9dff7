"""Findings and metrics in words. Each report is built once, as blocks, for a terminal, a page or a notebook."""
