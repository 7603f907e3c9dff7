"""Several models on the same rows: finished runs on a file, or systems that are trained for it with several seeds."""
