"""The commands' flags. Each module has the `main` of one script."""
