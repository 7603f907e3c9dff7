"""What words and texts are about, by a small sentence encoder. Themes are found and matched with it.

It is always the same model, so that a theme means the same in the audit, in training and in testing.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from nflkit import speed
from nflkit.encoder import Batch, Encoder, Tokens
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import tokenize
from nflkit.runtime import Runtime
from nflkit.text import MAX_TEXT
from nflkit.thresholds import ALIKE

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"  # the thresholds on meanings were set with these weights
_MOST_TOKENS = 64
_EXACT = Runtime("cpu", "fp32")  # for words, so that a theme matches the same ones on every machine


def text_vectors(encoder: Encoder, tokens: Sequence[Tokens], runtime: Runtime, description: str = "") -> Tensor:
    """[N, D]: the mean of each text's last layer, at unit length."""

    def sum_of_tokens(batch: Batch) -> Tensor:
        hidden = encoder(batch).flatten(0, 1).float()
        sums = hidden.new_zeros(len(batch.first) + 1, hidden.shape[1])  # the last row is the padding's
        return sums.index_add(0, batch.segments.flatten(), hidden)[:-1]

    return F.normalize(runtime.map_texts(sum_of_tokens, tokens, description))


class SentenceEncoder:
    """`words` are the English words of the model's vocabulary, and `table` has their vectors."""

    def __init__(self) -> None:
        self._base = open_model(MODEL, REVISION)
        self._encoders = {str(_EXACT): self._base.encoder().requires_grad_(False)}  # by device and precision
        self.words = sorted(word for word in self._base.tokenizer.get_vocab() if re.fullmatch("[a-z]{2,}", word))
        self.place = {word: i for i, word in enumerate(self.words)}
        key = speed.identity(self._encoders[str(_EXACT)], "words alone", self.words)
        table = speed.cached(key, lambda: self.texts(self.words, _EXACT, "encoding words for themes"))
        self._centre = table.mean(0)  # all lone words have much in common, which says nothing of any one
        self.table = F.normalize(table - self._centre)

    def texts(self, texts: Sequence[str], runtime: Runtime = _EXACT, description: str = "") -> Tensor:
        """[N, D]: their vectors.

        Of a long text, only the tokens that are rarest among these texts are read. They say what it is about, wherever
        they stand, while a notice that every text has says nothing.
        """
        if str(runtime) not in self._encoders:
            self._encoders[str(runtime)] = self._base.encoder()
            runtime.for_prediction(self._encoders[str(runtime)])
        tokens, _ = tokenize(self._base.tokenizer, texts, MAX_TEXT)
        holders = np.bincount(np.concatenate([np.unique(ids) for ids in tokens]))
        holders[self._base.tokenizer.encode("").ids] = 0  # the opening and closing tokens always stay
        tokens = [ids[np.sort(np.argsort(holders[ids], kind="stable")[:_MOST_TOKENS])] for ids in tokens]
        return text_vectors(self._encoders[str(runtime)], tokens, runtime, description)

    def vectors(self, words: Sequence[str]) -> Tensor:
        """[N, D]: the vectors of any words or short phrases, comparable with the table's."""
        vectors = self.table[[self.place.get(word, 0) for word in words]]  # those of new words are replaced below
        if new := [i for i, word in enumerate(words) if word not in self.place]:
            vectors[new] = F.normalize(self.texts([words[i] for i in new]) - self._centre)
        return vectors

    def centre(self, words: Sequence[str]) -> Tensor:
        return F.normalize(self.vectors(words).mean(0), dim=0)

    def like(self, words: Sequence[str]) -> list[str]:
        """The vocabulary's words that are near the centre of these, the nearest first."""
        cosines = self.table @ self.centre(words)
        return [self.words[i] for i in cosines.topk(int((cosines >= ALIKE).sum())).indices.tolist()]

    def name_directions(self, labels: Sequence[str]) -> Tensor | None:
        """[C, D]: what sets each label's name apart from the others. None if some label has no word in its name.

        A word's product with a direction is its affinity, in standard deviations over the vocabulary.
        """
        names = [" ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label))) for label in labels]
        words = [frozenset(re.findall(r"[^\W\d_]{3,}", name.lower())) for name in names]
        if len(set(words)) < len(words) or not all(words):  # as with 0 and 1, or with LABEL_0 and LABEL_1
            return None
        vectors = self.texts(names)
        directions = vectors - vectors.mean(0)
        return directions / (self.table[::20] @ directions.T).std(0).clamp(min=1e-6)[:, None]


@cache
def sentence_encoder() -> SentenceEncoder:
    return SentenceEncoder()


@lru_cache(maxsize=4)
def row_vectors(texts: tuple[str, ...], runtime: Runtime) -> Tensor:
    """The vectors of a file's rows. The audit, the groups and the next seed often ask for the same ones."""
    return sentence_encoder().texts(texts, runtime, "reading rows for themes")
