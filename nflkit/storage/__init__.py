"""The folder of a finished run: writing it, checking it, opening it, and predicting with its model."""
