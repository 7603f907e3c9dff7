"""What happens around train.fit: preparing the rows, cancelling shortcuts, resuming, and testing.

The baselines are here too.
"""
