"""Show a word's nearest neighbors before and after training, or find suspect words (sections 3.3 and 6.3).

python neighbors.py --token movie book
python neighbors.py --token movie --run out/finetune --plot movie.png
python neighbors.py --detect --run out/finetune
"""

# Shapes: Q query words, V vocabulary entries, K neighbors, C classes, and the hidden size D.

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from nflkit import cli, neighbor_flags
from nflkit.data import Tokens
from nflkit.encoder import Batch, Encoder
from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.tokenization import entry_text, special_ids, tokenize
from nflkit.nfl import FROZEN_ENCODER
from nflkit.reports import neighbor_tables, plots
from nflkit.runs import Run, open_run
from nflkit.runs.word_counts import favoured
from nflkit.runtime import Runtime, vocabulary_cache
from nflkit.settings import DEFAULT_MODEL
from nflkit.terminal import progress_bar
from nflkit.text import clean_text


class Neighbors(NamedTuple):
    ids: Tensor  # [Q, K] vocabulary entries, nearest first
    similarities: Tensor  # [Q, K] their cosines


def encode_words(base: Pretrained, words: Sequence[str]) -> dict[str, Tokens]:
    """`<s> word </s>` for each word that the model can read.

    RoBERTa has one token for "movie" and another for " movie". Only the first gives the paper's neighbors.
    """
    special, longest = set(special_ids(base.tokenizer)), base.config.max_length
    encoded, _ = tokenize(base.tokenizer, words, longest + 1)
    return {
        word: tokens
        for word, tokens in zip(words, encoded, strict=True)
        if 2 < len(tokens) <= longest and special.isdisjoint(tokens[1:-1].tolist())
    }


class Space:
    """One encoder's vectors for words and for vocabulary entries. It takes the encoder over and freezes it."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, runtime: Runtime) -> None:
        self.tokenizer, self.runtime = tokenizer, runtime
        self.ends = tokenizer.encode("").ids  # <s> and </s>
        self.special = special_ids(tokenizer)
        self.size = tokenizer.get_vocab_size()
        details = (encoder.config, self.ends, self.size, runtime.device.type, runtime.bf16)
        self.key = vocabulary_cache.identity(encoder, *details)
        self.encoder = runtime.place(encoder.requires_grad_(False).eval())

    def word_vectors(self, words: Sequence[Tokens]) -> Tensor:
        """[Q, D]: encode `<s> word </s>`, and average the last layer over the word's own tokens.

        The paper's text includes <s> and </s> in the mean, but the authors' code and their erratum leave them out.
        """

        def mean_of_own_tokens(batch: Batch) -> Tensor:
            hidden, texts = self.encoder(batch).flatten(0, 1), batch.segments.flatten()
            positions = batch.positions.flatten()
            # Skip <s> and padding, whose position is 0, and </s>, after which the position is 0 again.
            own = (positions > 0) & (positions.roll(-1) > 0)
            sums = hidden.new_zeros(len(batch.first), hidden.shape[1]).index_add(0, texts[own], hidden[own])
            return sums / texts[own].bincount()[:, None]

        return self.runtime.map_texts(mean_of_own_tokens, words, "encoding words")

    @torch.no_grad()
    def entry_vectors(self, ids: Tensor) -> Tensor:
        """[len(ids), D]: the same for vocabulary entries. Each row of a batch is `<s> entry </s>`."""
        device, at_once = self.runtime.device, self.runtime.tokens_at_once // 3
        vectors = torch.empty(len(ids), self.encoder.config.hidden, device=device)
        with self.runtime.computing(), progress_bar("encoding the vocabulary", len(ids), " entries") as bar:
            for entries, out in zip(ids.to(device).split(at_once), vectors.split(at_once), strict=True):
                start, end = (torch.full_like(entries, token) for token in self.ends)
                rows = torch.stack([start, entries, end], dim=1)
                positions, texts = torch.arange(3, device=device), torch.arange(len(rows), device=device)
                batch = Batch(rows, positions.expand_as(rows), 0 * rows, texts[:, None].expand_as(rows), 3 * texts)
                out[:] = self.encoder(batch, keep=batch.first + 1)
                bar.update(len(rows))
        return vectors

    @cached_property
    def table(self) -> Tensor:
        """[V, D]: every entry's vector, at unit length. It is in fp32, as the cosines crowd between 0.96 and 0.999."""
        table = vocabulary_cache.cached(self.key, lambda: F.normalize(self.entry_vectors(torch.arange(self.size))))
        return table.to(self.runtime.device)

    def nearest(self, words: Sequence[Tokens], k: int) -> Neighbors:
        """Each word's k nearest entries, leaving out the special tokens and the word itself."""
        most = self.size - len(self.special) - 1
        if not 1 <= k <= most:
            raise UserError(f"--k {k} is out of range: give 1 to {most:,}")
        # A word of several tokens has no entry to leave out. For it we name <s>, which is left out anyway.
        itself = torch.tensor([word[1] if len(word) == 3 else word[0] for word in words], dtype=torch.long)
        return search(F.normalize(self.word_vectors(words)), self.table, k, itself, self.special)


def search(queries: Tensor, table: Tensor, k: int, itself: Tensor, never: list[int]) -> Neighbors:
    """Cosine search among unit vectors. Query q skips the entry `itself[q]`, and all skip those in `never`."""
    ids, similarities = [], []
    at_once = max(1, 2**25 // len(table))  # 128 MB of cosines
    for chunk, own_entries in zip(queries.split(at_once), itself.split(at_once), strict=True):
        cosines = chunk.to(table.device) @ table.T  # [queries in this chunk, V]
        cosines[:, never] = -torch.inf
        cosines.scatter_(1, own_entries.to(table.device)[:, None], -torch.inf)
        top = cosines.topk(k)
        ids.append(top.indices)
        similarities.append(top.values)
    return Neighbors(torch.cat(ids).cpu(), torch.cat(similarities).cpu())


def polarities(reference: Run, ids: Tensor, runtime: Runtime) -> Tensor:
    """[..., C]: the class probabilities that the reference model f* gives to `<s> entry </s>`, for each id."""
    start, end = reference.base.tokenizer.encode("").ids
    distinct, where = ids.unique(return_inverse=True)
    texts = [np.array([start, entry, end], dtype=np.int32) for entry in distinct.tolist()]
    return runtime.map_texts(runtime.place(reference.classifier()), texts, "polarities").softmax(-1)[where]


def spurious_score(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """The score and the shift, each [Q] and in percent, from the neighbors' polarities [Q, K, C], paired by rank."""
    change = after - before
    # With two classes, half the sum of |change| over the classes is the |change| of class 1, as in the paper.
    # Eq. 1:  1/K Σ_i |f*(N_i^θ₀) − f*(N_i^θ)|
    score = (change.abs().sum(-1) / 2).mean(-1)
    # The authors' code takes the mean first, so opposite changes cancel. Tables 3 and 4 show this "shift".
    shift = change.mean(-2).abs().sum(-1) / 2
    return 100 * score, 100 * shift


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
        """The reference model f* should be the ideal model. By default it is the run itself, as in section 6.3."""
        run, base = (model, model.base) if isinstance(model, Run) else (None, model)
        if reference and not run:
            raise UserError("--reference judges the neighbors of a run: add --run")
        if reference and reference.base.tokenizer.get_vocab() != base.tokenizer.get_vocab():
            raise UserError(f"--reference {reference.folder} has another vocabulary: train it from {base.name}")
        encoded = encode_words(base, words)
        for word in words:
            if word not in encoded:
                raise UserError(f"{base.name} cannot read {word[:40]!r}: it is empty, too long or in another alphabet")
        self.words, self.tokens = words, [encoded[word] for word in words]
        self.tokenizer, self.runtime, self.reference = base.tokenizer, runtime, reference or run

        self.spaces = {"before": Space(base.encoder(), base.tokenizer, runtime)}
        if run and run.settings.method in FROZEN_ENCODER:  # nothing has moved, so the score is 0
            self.spaces["after"] = self.spaces["before"]
        elif run:
            self.spaces["after"] = Space(run.classifier().encoder, base.tokenizer, runtime)
        self.neighbors = {when: space.nearest(self.tokens, k) for when, space in self.spaces.items()}
        if run:
            before, after = self.polarities(torch.stack([self.neighbors["before"].ids, self.neighbors["after"].ids]))
            self.polarity = {"before": before, "after": after}
            self.scores, self.shifts = spurious_score(before, after)

    def polarities(self, ids: Tensor) -> Tensor:
        assert self.reference is not None
        return polarities(self.reference, ids, self.runtime)

    def report(self, q: int, most: int | None = None) -> dict[str, Any]:
        """Word number q as `--json` prints it, with at most `most` neighbors before and after."""
        report: dict[str, Any] = {"token": self.words[q]}
        for when, (ids, similarities) in self.neighbors.items():
            pairs = zip(ids[q, :most].tolist(), similarities[q, :most].tolist(), strict=True)
            report[when] = [{"token": entry_text(self.tokenizer, i), "similarity": cosine} for i, cosine in pairs]
            if self.reference:
                for neighbor, probabilities in zip(report[when], self.polarity[when][q, :most], strict=True):
                    neighbor["polarity"] = self.reference.labels[int(probabilities.argmax())]
                    neighbor["probability"] = probabilities.max().item()
        if self.reference:
            report |= {"spurious_score": self.scores[q].item(), "shift": self.shifts[q].item()}
        return report


def detect(
    run: Run, runtime: Runtime, k: int = 100, min_count: int = 5, reference: Run | None = None
) -> list[dict[str, Any]]:
    """The paper's detector (section 6.3): the words of the training data, highest spurious score first."""
    if run.settings.method in FROZEN_ENCODER:
        raise UserError(f"{run.settings.method} leaves the encoder as it was, so every score is 0: use a finetune run")
    remembered = run.remembered()
    counts = remembered.words  # {word: {label: rows}}
    words = list(encode_words(run.base, [word for word in counts if sum(counts[word].values()) >= min_count]))
    if not words:
        raise UserError(f"no word is in {min_count} training rows: lower --min-count")
    analysis, suspects = Analysis(words, run, runtime, k, reference), []
    for q in analysis.scores.argsort(descending=True, stable=True).tolist():
        report, count = analysis.report(q, most=5), counts[words[q]]
        label, rows = favoured(count, remembered.label_rows)[0], sum(count.values())
        suspect = {"word": report.pop("token"), "score": report.pop("spurious_score"), "label": run.labels[label]}
        suspects.append(suspect | {"count": rows, "share": count[label] / rows} | report)
    return suspects


def main(argv: Sequence[str] | None = None) -> None:
    parser = neighbor_flags.make_parser(__doc__)
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        neighbor_flags.check(args)
        runtime, k = Runtime(args.device, args.precision), 100 if args.k is None else args.k
        run, reference = (open_run(folder) if folder else None for folder in (args.run, args.reference))

        if run and args.detect:
            suspects = detect(run, runtime, k, args.min_count, reference)
            neighbor_tables.print_suspects(suspects[: args.top or 20], args.json)
        else:
            words = [clean_text(word, "--token") for word in args.token]
            analysis = Analysis(words, run or open_model(args.model or DEFAULT_MODEL), runtime, k, reference)
            reports = [analysis.report(q) for q in range(len(words))]
            neighbor_tables.print_neighbors(reports, run, reference, args.top or args.k or 20, args.json)
            if args.plot:
                plots.neighborhoods(analysis, args.plot)


if __name__ == "__main__":
    main()
