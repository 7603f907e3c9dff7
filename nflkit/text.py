"""What counts as the same text, and as a word in it."""

import re
import unicodedata

from nflkit.errors import UserError

MAX_TEXT = 1_000_000  # characters
NO_BREAK_SPACE = "[\xa0\u2007\u202f]"
# \w lacks the combining marks, without which Hindi or vowelled Arabic falls apart.
MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c).startswith("M"))
LETTER = rf"[\w{MARKS}]"


def clean_text(text: str, where: str) -> str:
    """One spelling for texts that read the same: composed accents, plain spaces and line ends, no outer spaces."""
    if len(text) > MAX_TEXT:
        raise UserError(f"{where}: a text has more than {MAX_TEXT:,} characters: shorten it")
    if text.isascii() and "\r" not in text:
        return text.strip()
    if re.search("[\ud800-\udfff]", text):
        raise UserError(f"{where}: a text holds a broken Unicode character: retype or remove it")
    return unicodedata.normalize("NFC", re.sub(NO_BREAK_SPACE, " ", re.sub("\r\n?", "\n", text))).strip()


def word_pattern(word: str) -> re.Pattern[str]:
    """Finds the word in a lower-cased text: whole, and with or without a plural s."""
    return re.compile(rf"(?<!{LETTER}){re.escape(word.lower())}s?(?!{LETTER})")
