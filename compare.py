"""The toolkit's command. `python compare.py --help` has examples, and nflkit/commands/compare.py has its code."""

from nflkit.commands.compare import main

if __name__ == "__main__":
    main()
