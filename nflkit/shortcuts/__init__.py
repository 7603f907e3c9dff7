"""Features of texts, and the audit that finds those which give a label away, in data or in a model.

None of this is in the paper.
"""
