"""Users' files and Python values become tables here, and predictions become files again.

Nothing in this folder knows of a model, or of what a row is used for.
"""
