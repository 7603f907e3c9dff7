"""The audit, which finds the features that give a label away, in data or in a model. It is not in the paper."""
