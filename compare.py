"""Train several systems with several seeds, and say which to use. `python compare.py --help` has examples.

Its code is in the package under another name, because `nflkit.compare` is the function that does the same.
"""

from nflkit.comparing.command import main

if __name__ == "__main__":
    main()
