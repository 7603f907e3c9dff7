"""A released name of planted_words.py."""

from planted_words import main

if __name__ == "__main__":
    main()
