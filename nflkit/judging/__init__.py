"""How good a model is on some labelled rows, and which of several is better. reports/ puts the results into words."""
