"""The toolkit's command. `python predict.py --help` has examples, and nflkit/commands/predict.py has its code."""

from nflkit.commands.predict import main

if __name__ == "__main__":
    main()
