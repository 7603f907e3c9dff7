"""What happens around train.fit: the rows, the run folder, resuming, cancelling, the baselines, and testing."""
