"""Neighborhood analysis: word vectors, cosine search, the spurious score, detection (sections 3.3 and 6.3).

Shapes: Q query words, V vocabulary entries, K neighbors, C classes, hidden size D.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

import cache
from checkpoint import Pretrained
from data import Tokens, tokenize
from encoder import Batch, Encoder
from errors import UserError
from nfl import FROZEN_ENCODER
from runs import Run
from runtime import Runtime, progress
from shortcuts import label_shares, leaning


class Neighbors(NamedTuple):
    ids: Tensor  # [Q, K], nearest first
    similarities: Tensor  # [Q, K]


def _special_ids(tokenizer: Tokenizer) -> list[int]:
    return [i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special]


class Space:
    """One encoder's vectors for words and vocabulary entries. It takes the encoder over and freezes it."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, runtime: Runtime) -> None:
        self.tokenizer, self.runtime = tokenizer, runtime
        self.ends = tokenizer.encode("").ids  # <s> and </s>
        self.special = _special_ids(tokenizer)
        self.size = tokenizer.get_vocab_size()
        self.key = cache.identity(encoder, encoder.config, self.ends, self.size, runtime.device.type, runtime.bf16)
        self.encoder = runtime.place(encoder.requires_grad_(False).eval())

    def word_vectors(self, words: Sequence[Tokens]) -> Tensor:
        """[Q, D]: encode `<s> word </s>`, and take the mean of the final states between the two ends."""

        def own_mean(batch: Batch) -> Tensor:
            hidden, text = self.encoder(batch).flatten(0, 1), batch.segments.flatten()
            own = (batch.positions.flatten() > 0) & (batch.positions.flatten().roll(-1) > 0)  # not first, not last
            sums = hidden.new_zeros(len(batch.first) + 1, hidden.shape[1]).index_add(0, text[own], hidden[own])
            return sums[:-1] / text[own].bincount()[:, None]

        return self.runtime.map_texts(own_mean, words, "encoding words")

    @torch.no_grad()
    def entry_vectors(self, ids: Tensor) -> Tensor:
        """[len(ids), D]: the same for vocabulary entries, fed by id in plain [N, 3] batches."""
        vectors = torch.empty(len(ids), self.encoder.config.hidden, device=self.runtime.device)
        at_once = self.runtime.tokens_at_once // 3
        with self.runtime.computing(), progress("encoding the vocabulary", len(ids), " entries") as bar:
            for some, out in zip(ids.to(self.runtime.device).split(at_once), vectors.split(at_once), strict=True):
                rows = torch.stack([torch.full_like(some, self.ends[0]), some, torch.full_like(some, self.ends[1])], 1)
                n = torch.arange(len(some), device=some.device)
                batch = Batch(
                    rows, torch.arange(3, device=some.device).expand_as(rows), n[:, None].expand(-1, 3), 3 * n
                )
                out[:] = self.encoder(batch, keep=batch.first + 1)
                bar.update(len(some))
        return vectors

    @cached_property
    def table(self) -> Tensor:
        """[V, D], of unit length. In fp32, since the cosines crowd between 0.96 and 0.999."""
        table = cache.cached(self.key, lambda: F.normalize(self.entry_vectors(torch.arange(self.size))))
        return table.to(self.runtime.device)

    def nearest(self, words: Sequence[Tokens], k: int) -> Neighbors:
        """Each word's k nearest entries, leaving out special tokens and the word itself."""
        most = self.size - len(self.special) - 1
        if not 1 <= k <= most:
            raise UserError(f"--k {k} is out of range: give 1 to {most:,}")
        # A word of several tokens is no entry, so <s>, which is skipped anyway, stands in for it.
        itself = torch.tensor([word[1] if len(word) == 3 else word[0] for word in words], dtype=torch.long)
        return search(F.normalize(self.word_vectors(words)), self.table, k, itself, self.special)


def search(queries: Tensor, table: Tensor, k: int, itself: Tensor, never: list[int]) -> Neighbors:
    """Cosine search among unit vectors. Query q skips entry `itself[q]` and those in `never`."""
    ids, similarities = [], []
    at_once = max(1, 2**25 // len(table))  # 128 MB of cosines
    for some, own in zip(queries.split(at_once), itself.split(at_once), strict=True):
        cosines = some.to(table.device) @ table.T  # [q, V]
        cosines[:, never] = -torch.inf
        top = cosines.scatter_(1, own.to(table.device)[:, None], -torch.inf).topk(k)
        ids.append(top.indices)
        similarities.append(top.values)
    return Neighbors(torch.cat(ids).cpu(), torch.cat(similarities).cpu())


def spurious_score(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """The score and the shift, each [Q], from f*'s probabilities [Q, K, C] of the neighbors, paired by rank."""
    change = after - before
    # Eq. 1:  1/K Σ_i |f*(N_i^θ₀) − f*(N_i^θ)|. Half the sum over classes is class 1's |Δ| when there are two.
    score = (change.abs().sum(-1) / 2).mean(-1)
    shift = change.mean(-2).abs().sum(-1) / 2  # what the authors' code computes: the mean comes first
    return 100 * score, 100 * shift


def polarities(reference: Run, ids: Tensor, runtime: Runtime) -> Tensor:
    """[..., C]: the reference model f*'s probabilities for `<s> entry </s>`."""
    first, last = reference.base.tokenizer.encode("").ids
    distinct, where = ids.unique(return_inverse=True)
    texts = [np.array([first, i, last], dtype=np.int32) for i in distinct.tolist()]
    return runtime.map_texts(runtime.place(reference.classifier()), texts, "polarities").softmax(-1)[where]


def encode_words(base: Pretrained, words: Sequence[str]) -> list[Tokens | None]:
    """`<s> word </s>`, bare: a leading space gives other neighbors than the paper's. None if it cannot be read."""
    special = set(_special_ids(base.tokenizer))
    tokens, _ = tokenize(base.tokenizer, words, base.config.max_length + 1)
    return [
        t if 2 < len(t) <= base.config.max_length and special.isdisjoint(t[1:-1].tolist()) else None for t in tokens
    ]


def entry_text(tokenizer: Tokenizer, entry: int) -> str:
    """A vocabulary entry decoded, its leading space kept."""
    piece = tokenizer.id_to_token(entry) or ""
    return piece.replace("▁", " ") if piece.startswith("▁") else tokenizer.decode([entry])


class Analysis:
    """Some words' neighbors under the pretrained model and, given a run, after training."""

    def __init__(
        self,
        words: Sequence[str],
        model: Pretrained | Run,
        runtime: Runtime,
        k: int = 100,
        reference: Run | None = None,
    ) -> None:
        """The reference model f* is best the ideal model; by default it is the run itself (section 6.3)."""
        run, base = (model, model.base) if isinstance(model, Run) else (None, model)
        if reference and not run:
            raise UserError("--reference judges the neighbors of a run: add --run")
        self.words, self.tokenizer, self.reference = words, base.tokenizer, reference or run
        if reference and reference.base.tokenizer.get_vocab() != base.tokenizer.get_vocab():
            raise UserError(f"--reference {reference.folder} has another vocabulary: train it from {base.name}")
        self.tokens: list[Tokens] = []
        for word, tokens in zip(words, encode_words(base, words), strict=True):
            if tokens is None:
                raise UserError(
                    f"{base.name} cannot read {word[:40]!r}, which is empty, too long or outside its alphabet"
                )
            self.tokens.append(tokens)

        self.spaces = {"before": Space(base.encoder(), base.tokenizer, runtime)}
        if run and run.settings.method in FROZEN_ENCODER:
            self.spaces["after"] = self.spaces["before"]
        elif run:
            self.spaces["after"] = Space(run.classifier().encoder, base.tokenizer, runtime)
        self.neighbors = {when: space.nearest(self.tokens, k) for when, space in self.spaces.items()}
        if run:
            ids = torch.stack([self.neighbors["before"].ids, self.neighbors["after"].ids])
            self.polarity = dict(zip(self.spaces, polarities(reference or run, ids, runtime), strict=True))
            self.scores, self.shifts = spurious_score(self.polarity["before"], self.polarity["after"])

    def report(self, q: int, most: int | None = None) -> dict[str, Any]:
        """Word q as in `neighbors.py --token --json`, with at most `most` neighbors each side."""
        report: dict[str, Any] = {"token": self.words[q]}
        for when, (ids, similarities) in self.neighbors.items():
            pairs = zip(ids[q, :most].tolist(), similarities[q, :most].tolist(), strict=True)
            report[when] = [{"token": entry_text(self.tokenizer, i), "similarity": cosine} for i, cosine in pairs]
            if self.reference:
                for neighbor, p in zip(report[when], self.polarity[when][q, :most], strict=True):
                    neighbor |= {"polarity": self.reference.labels[int(p.argmax())], "probability": p.max().item()}
        if self.reference:
            report |= {"spurious_score": self.scores[q].item(), "shift": self.shifts[q].item()}
        return report


def detect(
    run: Run, runtime: Runtime, k: int = 100, min_count: int = 5, reference: Run | None = None
) -> list[dict[str, Any]]:
    """The training data's words, highest spurious score first (section 6.3)."""
    if run.settings.method in FROZEN_ENCODER:
        raise UserError(
            f"{run.settings.method} leaves the encoder as it was, so every score is 0:"
            " use --detect with a finetune run, or with --data"
        )
    counts = run.words()
    words = [word for word, count in counts.items() if sum(count.values()) >= min_count]
    words = [word for word, tokens in zip(words, encode_words(run.base, words), strict=True) if tokens is not None]
    if not words:
        raise UserError(f"no word is in {min_count} training rows: lower --min-count")
    analysis = Analysis(words, run, runtime, k, reference)
    shares, suspects = label_shares(counts), []
    for q in analysis.scores.argsort(descending=True, stable=True).tolist():
        report, count = analysis.report(q, most=5), counts[words[q]]
        label, rows = leaning(count, shares), sum(count.values())
        suspect = {"word": report.pop("token"), "score": report.pop("spurious_score"), "label": run.labels[label]}
        suspects.append(suspect | {"count": rows, "share": count[label] / rows} | report)
    return suspects
