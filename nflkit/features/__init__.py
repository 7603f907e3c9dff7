"""Features of rows, such as a word, a theme or a column: finding one, moving it, and small models that see only some.

None of this is in the paper.
"""
