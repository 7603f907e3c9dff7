"""Turning texts into ids. Unlike the reference, it takes pairs, and counts what a model cannot read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from nflkit.encoder import Tokens
from nflkit.errors import UserError
from nflkit.rows.row import Text
from nflkit.terminal import log
from nflkit.text import joined

_TEXTS_AT_ONCE = 1024
_CHARACTERS_AT_ONCE = 1_000_000


def in_chunks(texts: Iterable[Text]) -> Iterator[list[Any]]:
    """The texts in order, in lists that are small enough to tokenise at once, however long the texts are."""
    chunk, characters = [], 0
    for text in texts:
        chunk.append(text)
        characters += len(joined(text))
        if len(chunk) == _TEXTS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def tokenize(tokenizer: Tokenizer, texts: Sequence[Text], max_length: int) -> tuple[list[Tokens], int]:
    """Each text's ids, cut to `max_length` with the special tokens kept, and how many were cut."""
    tokens, truncated = [], 0
    from_left = (tokenizer.truncation or {}).get("direction") == "left"
    for chunk in in_chunks(texts):  # an Encoding is many times the size of its text
        for text, encoding in zip(chunk, tokenizer.encode_batch_fast(chunk), strict=True):
            ids = np.array(encoding.ids if isinstance(text, str) else [encoding.ids, encoding.type_ids], np.int32).T
            if len(ids) > max_length:
                ids, truncated = np.delete(ids, _surplus(encoding, max_length, from_left), axis=0), truncated + 1
            tokens.append(ids)
    return tokens, truncated


def _surplus(encoding: Encoding, max_length: int, from_left: bool) -> np.ndarray:
    """The places of the tokens to cut. Of a pair, the longer text is cut first, exactly as in transformers."""
    owners = np.array([-1 if owner is None else owner for owner in encoding.sequence_ids])
    shorter, longer = sorted((np.flatnonzero(owners == text) for text in (0, 1)), key=len)
    room = max_length - int((owners < 0).sum())
    if room < 2 and len(shorter):
        raise UserError(f"--max-length {max_length} leaves no room for a pair of texts: raise it")
    kept = min(len(shorter), room // 2)
    parts = ((shorter, kept), (longer, room - kept))
    return np.concatenate([places[: len(places) - count] if from_left else places[count:] for places, count in parts])


def read_texts(tokenizer: Tokenizer, texts: Sequence[Text], max_length: int, unread: Counter[str]) -> list[Tokens]:
    """The texts' ids. Those that the model cannot read in full are added to the counts in `unread`."""
    tokens, truncated = tokenize(tokenizer, texts, max_length)
    unread.update(truncated=truncated, unknown=count_unknown(tokenizer, tokens))
    return tokens


def warn_of_unread(unread: Counter[str], model: str, max_length: int) -> None:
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
    all_ids = (tokens[:, 0].tolist() if tokens.ndim == 2 else tokens.tolist() for tokens in texts)
    return sum(set(ids) - unknown <= {ids[0], ids[-1]} for ids in all_ids)
