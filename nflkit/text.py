"""What counts as the same text, and as a word in it."""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from nflkit.errors import UserError

MAX_TEXT = 1_000_000  # characters
NO_BREAK_SPACE = "[\xa0\u2007\u202f]"
# \w lacks the combining marks, without which Hindi or vowelled Arabic falls apart.
MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c).startswith("M"))
# The scripts without spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese
UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
UNSPACED += "\U00020000-\U0003ffff"
_SPACED_LETTER, _SPACED_MARK = rf"[^\W{UNSPACED}]", f"[{re.sub(f'[{UNSPACED}]', '', MARKS)}]"
_WORD = f"{_SPACED_LETTER}++(?:{_SPACED_MARK}++{_SPACED_LETTER}*+)*+"
WORD = re.compile(_WORD)
# Korean writes these particles onto a noun, where English has a plural s or a word of its own.
_PARTICLES = (
    "(?:에서|에게|한테|으로|부터|까지|보다|처럼|마저|조차|밖에|이나|이랑|[은는이가을를에의도만과와로나랑들]){1,2}"
)
_KOREAN_NOUN = re.compile(f"([가-힣]{{2,}}?){_PARTICLES}")
# A word, with its contraction if it has one, or else any single character but a space
TOKEN = re.compile(rf"{_WORD}(?:['’]{_WORD})?|\S")
# The pieces of a text that are known by their form
FORMS = {"link": r"(?:https?://|www\.)\S+", "hashtag": r"(?<!&)#[^\W\d]\w*", "mention": r"(?<!\w)@\w+"}
_TOKEN_OR_FORM = re.compile("|".join([*FORMS.values(), TOKEN.pattern]))


def clean_text(text: str, where: str) -> str:
    """One spelling for texts that read the same: composed accents, plain spaces and line ends, no outer spaces."""
    if len(text) > MAX_TEXT:
        raise UserError(f"{where}: a text has more than {MAX_TEXT:,} characters: shorten it")
    if text.isascii() and "\r" not in text:
        return text.strip()
    if re.search("[\ud800-\udfff]", text):
        raise UserError(f"{where}: a text holds a broken Unicode character: retype or remove it")
    return unicodedata.normalize("NFC", re.sub(NO_BREAK_SPACE, " ", re.sub("\r\n?", "\n", text))).strip()


def clean_spelling(spelling: str, where: str) -> str:
    """A feature as the user typed it, cleaned as texts are. In a regular expression, outer spaces count."""
    cleaned = clean_text(spelling, where)
    return cleaned + spelling[len(spelling.rstrip(" ")) :] if cleaned.startswith("re:") else cleaned


def fold(word: str) -> str:
    """What all cases of a word share, by the rule of `re.IGNORECASE`. Both forms of an apostrophe are one too."""
    if word.isascii():
        return word.lower()
    return "".join((c.upper() if len(c.upper()) == 1 else c).lower()[0] for c in word).replace("’", "'")


def tokens_of(text: str) -> list[str]:
    """The lower-cased words and symbols. A link, a hashtag or a mention is one token."""
    lower = text.replace("İ", "i").lower().replace("’", "'")  # a Turkish İ would become two characters
    return [sys.intern(token) for token in _TOKEN_OR_FORM.findall(lower)]


def stems(word: str) -> set[str]:
    """The other words whose `word_pattern` finds this one: `book` is in `books`, `book's` and `#book`."""
    found = {*word.lstrip("#@").split("'")}
    found |= {stem.removesuffix("s") for stem in found | {word} if len(stem) > 2}
    noun = _KOREAN_NOUN.fullmatch(word)
    return (found | {noun[1]} if noun else found) - {word, ""}


def with_stems(words: Iterable[str]) -> set[str]:
    return {stem for word in words for stem in (word, *stems(word))}


@lru_cache(maxsize=1024)
def word_pattern(text: str) -> re.Pattern[str]:
    """Finds a word or a phrase: whole, in any case, and with or without a plural s or a Korean particle.

    A symbol, or characters of a script without spaces, may stand anywhere. The spaces beside punctuation and the form
    of an apostrophe make no difference.
    """
    tokens = TOKEN.findall(text)
    is_word = [re.match(_SPACED_LETTER, token) is not None for token in tokens]
    pattern = ""
    for i, token in enumerate(tokens):
        if i:
            pattern += r"\s+" if is_word[i - 1] and is_word[i] else r"\s*"
        pattern += re.sub("['’]", "['’]", re.escape(token))
    start = f"(?<!{_SPACED_LETTER})(?<!{_SPACED_MARK})" if is_word[0] else ""
    end = f"(?!{_SPACED_LETTER}|{_SPACED_MARK})" if is_word[-1] else ""
    ending = f"(?:s|{_PARTICLES})?" if is_word[-1] and len(tokens[-1]) > 1 else ""  # `is` is no plural of `i`
    return re.compile(f"{start}(?i:{pattern}{ending}){end}")  # ignoring case in the long ranges too would be slow


@lru_cache(maxsize=1024)
def _plain_part(word: str) -> str:
    return max(re.findall("[a-z0-9]+", fold(word)), key=len, default="")


def has_word(text: str, word: str) -> bool:
    """Whether `word_pattern` finds the word. Most ASCII texts are ruled out sooner by a plain search."""
    if text.isascii() and _plain_part(word) not in text.lower():
        return False
    return word_pattern(word).search(text) is not None


def joined(text: str | tuple[str, str]) -> str:
    """A text, or the two of a pair as one."""
    return text if isinstance(text, str) else "\n".join(text)
