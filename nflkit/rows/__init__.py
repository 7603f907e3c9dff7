"""One table of all the rows of a command: which are learnt and which judge, which belong together, and the splits."""
