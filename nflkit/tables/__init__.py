"""Users' files and Python values become labelled examples here, and predictions become files again.

Nothing in this folder knows of a model.
"""
