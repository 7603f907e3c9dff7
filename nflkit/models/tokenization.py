"""Turning texts into ids, and ids into readable entries."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer

from nflkit.data import Tokens

_TEXTS_AT_ONCE = 1024
_CHARACTERS_AT_ONCE = 1_000_000


def in_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    """The texts in order, in lists that are small enough to tokenise at once, however long the texts are."""
    chunk, characters = [], 0
    for text in texts:
        chunk.append(text)
        characters += len(text)
        if len(chunk) == _TEXTS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def tokenize(tokenizer: Tokenizer, texts: Sequence[str], max_length: int) -> tuple[list[Tokens], int]:
    """Each text's ids, cut to `max_length` with the closing token kept, and how many were cut."""
    tokens, truncated = [], 0
    for chunk in in_chunks(texts):  # an Encoding is many times the size of its text
        for encoding in tokenizer.encode_batch_fast(chunk):
            ids = encoding.ids
            if len(ids) > max_length:
                ids, truncated = ids[: max_length - 1] + ids[-1:], truncated + 1
            tokens.append(np.array(ids, dtype=np.int32))
    return tokens, truncated


def read_texts(tokenizer: Tokenizer, texts: Sequence[str], max_length: int, unread: Counter[str]) -> list[Tokens]:
    """The texts' ids. Those that the model cannot read in full are added to the counts in `unread`."""
    tokens, truncated = tokenize(tokenizer, texts, max_length)
    unread.update(truncated=truncated, unknown=count_unknown(tokenizer, tokens))
    return tokens


def warn_of_unread(unread: Counter[str], model: str, max_length: int) -> None:
    log = logging.getLogger("nfl")
    if unread["truncated"]:
        log.warning(f"{unread['truncated']:,} texts were truncated to {max_length} tokens")
    if unread["unknown"]:
        log.warning(
            f"{model} knows no token of {unread['unknown']:,} texts, so their labels mean nothing:"
            " train from a --model for their language"
        )


def count_unknown(tokenizer: Tokenizer, texts: Iterable[Tokens]) -> int:
    """How many tokenised texts have only unknown tokens, or none at all, between their opening and closing tokens."""
    # SentencePiece puts its mark for a space before an unknown word.
    pieces = (getattr(tokenizer.model, "unk_token", None) or "<unk>", "[UNK]", "▁")
    unknown = {tokenizer.token_to_id(piece) for piece in pieces}
    return sum(unknown.issuperset(tokens[1:-1].tolist()) for tokens in texts)


def special_ids(tokenizer: Tokenizer) -> list[int]:
    return [i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special]


def entry_text(tokenizer: Tokenizer, entry: int) -> str:
    """A vocabulary entry decoded, its leading space kept."""
    piece = tokenizer.id_to_token(entry) or ""
    return piece.replace("▁", " ") if piece.startswith("▁") else tokenizer.decode([entry])
