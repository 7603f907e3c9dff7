"""The toolkit's command. `python audit.py --help` has examples, and nflkit/commands/audit.py has its code."""

from nflkit.commands.audit import main

if __name__ == "__main__":
    main()
