"""Show a word's nearest neighbors before and after training, or find suspect words (sections 3.3 and 6.3).

python neighbors.py --token movie book
python neighbors.py --token movie --run out/finetune
python neighbors.py --detect --run out/finetune
"""

# Shapes: Q query words, V vocabulary entries, K neighbors, C classes, and the hidden size D.

import argparse
import json
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

if TYPE_CHECKING or not __package__:
    import speed
    import train
    from data import UserError
    from encoder import DEFAULT_MODEL, Batch, Encoder, Pretrained, Tokens, load
else:  # once installed, these files are the modules of a package
    from . import speed, train
    from .data import UserError
    from .encoder import DEFAULT_MODEL, Batch, Encoder, Pretrained, Tokens, load

K = 100  # the paper's number of neighbors (footnote 2)
SPACE = "␣"


class Neighbors(NamedTuple):
    ids: Tensor  # [Q, K] vocabulary entries, nearest first
    similarities: Tensor  # [Q, K] their cosines


def special_ids(tokenizer: Tokenizer) -> list[int]:
    return [i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special]


def entry_text(tokenizer: Tokenizer, entry: int) -> str:
    """A vocabulary entry decoded, with its leading space."""
    piece = tokenizer.id_to_token(entry) or ""
    return piece.replace("▁", " ") if piece.startswith("▁") else tokenizer.decode([entry])


def encode_words(base: Pretrained, words: Sequence[str]) -> dict[str, Tokens]:
    """`<s> word </s>` for each word that the model can read (section 3.3 and Appendix B).

    RoBERTa has one token for "movie" and another for " movie". Only the first gives the paper's neighbors.
    """
    special = set(special_ids(base.tokenizer))
    longest = base.config.max_length
    return {
        word: tokens
        for word, tokens in zip(words, base.tokenize(words, longest + 1), strict=True)
        if 2 < len(tokens) <= longest and special.isdisjoint(tokens[1:-1].tolist())
    }


class Space:
    """One encoder's vectors for words and for vocabulary entries. It takes the encoder over and freezes it."""

    def __init__(self, encoder: Encoder, tokenizer: Tokenizer, runtime: speed.Runtime) -> None:
        self.runtime = runtime
        self.ends = tokenizer.encode("").ids  # <s> and </s>
        self.special = special_ids(tokenizer)
        self.size = tokenizer.get_vocab_size()
        self.key = speed.identity(encoder, encoder.config, self.ends, self.size, runtime.device.type, runtime.bf16)
        self.encoder = runtime.place(encoder.requires_grad_(False).eval())

    def word_vectors(self, words: Sequence[Tokens]) -> Tensor:
        """[Q, D]: encode `<s> word </s>`, and average the last layer over the word's own tokens.

        The paper's text includes <s> and </s> in the mean, but the authors' code and their erratum leave them out.
        """

        def mean_of_own_tokens(batch: Batch) -> Tensor:
            hidden = self.encoder(batch).flatten(0, 1)
            positions = batch.positions.flatten()
            # Skip <s> and padding, whose position is 0, and </s>, after which the position is 0 again.
            own = (positions > 0) & (positions.roll(-1) > 0)
            word_of = batch.segments.flatten()[own]
            sums = hidden.new_zeros(len(batch.first), hidden.shape[1]).index_add(0, word_of, hidden[own])
            return sums / word_of.bincount()[:, None]

        return self.runtime.map_texts(mean_of_own_tokens, words, "encoding words")

    @torch.no_grad()
    def entry_vectors(self, ids: Tensor) -> Tensor:
        """[len(ids), D]: the same for vocabulary entries. Each row of a batch is `<s> entry </s>`."""
        device = self.runtime.device
        vectors = []
        with self.runtime.computing(), speed.progress_bar("encoding the vocabulary", len(ids), " entries") as bar:
            for entries in ids.to(device).split(self.runtime.tokens_at_once // 3):
                start, end = (torch.full_like(entries, token) for token in self.ends)
                rows = torch.stack([start, entries, end], dim=1)
                positions = torch.arange(3, device=device).expand_as(rows)
                texts = torch.arange(len(rows), device=device)
                batch = Batch(rows, positions, torch.zeros_like(rows), texts[:, None].expand_as(rows), 3 * texts)
                vectors.append(self.encoder(batch, keep=batch.first + 1).float())
                bar.update(len(rows))
        return torch.cat(vectors)

    @cached_property
    def table(self) -> Tensor:
        """[V, D]: every entry's vector, at unit length. It is in fp32, as the cosines crowd between 0.96 and 0.999."""
        table = speed.cached(self.key, lambda: F.normalize(self.entry_vectors(torch.arange(self.size))))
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
    for chunk, own_entries in zip(queries.split(at_once), itself.to(table.device).split(at_once), strict=True):
        cosines = chunk.to(table.device) @ table.T  # [queries in this chunk, V]
        cosines[:, never] = -torch.inf
        cosines.scatter_(1, own_entries[:, None], -torch.inf)
        top = cosines.topk(k)
        ids.append(top.indices)
        similarities.append(top.values)
    return Neighbors(torch.cat(ids).cpu(), torch.cat(similarities).cpu())


def polarities(reference: train.Run, ids: Tensor, runtime: speed.Runtime) -> Tensor:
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
    """Some words' neighbors under the pretrained model and, given a run, after training (Tables 2 to 4)."""

    def __init__(
        self,
        words: Sequence[str],
        model: Pretrained | train.Run,
        runtime: speed.Runtime,
        k: int = K,
        reference: train.Run | None = None,
    ) -> None:
        """The reference model f* should be the ideal model. By default it is the run itself, as in section 6.3."""
        run = model if isinstance(model, train.Run) else None
        base = model.base if isinstance(model, train.Run) else model
        if reference and not run:
            raise UserError("--reference judges the neighbors of a run: add --run")
        if reference and reference.base.tokenizer.get_vocab() != base.tokenizer.get_vocab():
            raise UserError(f"--reference {reference.folder} has another vocabulary: train it from {base.name}")
        self.words = [unicodedata.normalize("NFC", word.strip()).encode(errors="replace").decode() for word in words]
        encoded = encode_words(base, self.words)
        if unread := [word[:40] for word in self.words if word not in encoded]:
            raise UserError(f"{base.name} cannot read {unread[0]!r}: it is empty, too long or in another alphabet")
        self.tokens = [encoded[word] for word in self.words]
        self.tokenizer = base.tokenizer
        self.runtime = runtime
        self.reference = reference or run

        self.spaces = {"before": Space(base.encoder(), base.tokenizer, runtime)}
        if run and run.trains_encoder:
            self.spaces["after"] = Space(run.classifier().encoder, base.tokenizer, runtime)
        elif run:
            speed.log.info(f"{run.method} leaves the encoder as it was, so the score is 0 by construction")
            self.spaces["after"] = self.spaces["before"]
        self.neighbors = {when: space.nearest(self.tokens, k) for when, space in self.spaces.items()}
        if self.reference:
            ids = torch.stack([self.neighbors["before"].ids, self.neighbors["after"].ids])
            before, after = polarities(self.reference, ids, runtime)
            self.polarity = {"before": before, "after": after}
            self.scores, self.shifts = spurious_score(before, after)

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
    run: train.Run, runtime: speed.Runtime, k: int = K, min_count: int = 5, reference: train.Run | None = None
) -> list[dict[str, Any]]:
    """The paper's detector (section 6.3): the words of the training data, highest spurious score first.

    The paper ranks every token. Here a word is in lower case, and must be in `min_count` training rows.
    """
    if not run.trains_encoder:
        raise UserError(f"{run.method} leaves the encoder as it was, so every score is 0: use a finetune run")
    counts, label_rows = run.word_counts()
    words = list(encode_words(run.base, [word for word in counts if sum(counts[word].values()) >= min_count]))
    if not words:
        raise UserError(f"no word is in {min_count} training rows: lower --min-count")
    analysis = Analysis(words, run, runtime, k, reference)
    suspects = []
    for q in analysis.scores.argsort(descending=True, stable=True).tolist():
        report = analysis.report(q, most=5)
        count = counts[words[q]]
        shares = {label: rows / label_rows[run.labels.index(label)] for label, rows in count.items()}
        label = max(shares, key=shares.__getitem__)  # the one whose rows have the word most often
        rows = sum(count.values())
        suspect = {"word": report.pop("token"), "score": report.pop("spurious_score"), "label": label}
        suspects.append(suspect | {"count": rows, "share": count[label] / rows} | report)
    return suspects


# ---- The terminal ----


def neighbor_table(report: dict[str, Any], most: int) -> str:
    title = train.printable(report["token"])
    rows = [["", "before", "cosine"]]
    if "after" in report:
        title += f": spurious score {report['spurious_score']:.2f}, shift {report['shift']:.2f}"
        rows[0] += ["polarity", "after", "cosine", "polarity"]
    for rank in range(min(most, len(report["before"]))):
        row = [str(rank + 1)]
        for neighbor in (report[when][rank] for when in ("before", "after") if when in report):
            row += [neighbor["token"].replace(" ", SPACE), f"{neighbor['similarity']:.4f}"]
            if "polarity" in neighbor:
                row.append(f"{neighbor['polarity']} {neighbor['probability']:.2f}")
        rows.append(row)
    return f"{title}\n{train.table(rows)}"


def describe(analysis: Analysis, most: int) -> str:
    tables = [neighbor_table(analysis.report(q), most) for q in range(len(analysis.words))]
    notes = [f"{SPACE} marks a leading space: the entry starts a word in running text."]
    if analysis.neighbors["before"].similarities[:, :most].min() > 0.9:
        notes.append("The cosines are near 1, as all outputs share a large direction. It is the order that counts.")
    if analysis.reference:
        notes += [
            f"Polarity is the label that {analysis.reference.folder} gives to the entry alone, with its probability.",
            "The spurious score, from 0 to 100, is the mean change of polarity at each rank, in either direction.",
            "The shift lets opposite changes cancel, so it says how far the neighbors moved towards one label.",
            "To compare two runs' scores, give both the same classifier with --reference RUN.",
        ]
    return "\n\n".join([*tables, "\n".join(map(train.printable, notes))])


def suspect_table(suspects: list[dict[str, Any]]) -> str:
    rows: list[list[object]] = [["", "word", "score", "rows", "label", "share", "before", "after"]]
    for rank, suspect in enumerate(suspects, 1):
        row = [rank, suspect["word"], f"{suspect['score']:.2f}", suspect["count"], suspect["label"]]
        row.append(f"{suspect['share']:.0%}")
        for when in ("before", "after"):
            row.append(" ".join(neighbor["token"].replace(" ", SPACE) for neighbor in suspect[when][:3]))
        rows.append(row)
    return train.table(rows)


def show(args: argparse.Namespace, model: Pretrained | train.Run, reference: train.Run | None) -> Analysis | None:
    """Print what the flags ask for."""
    runtime = speed.Runtime(args.device, args.precision)
    k = K if args.k is None else args.k
    if args.detect and isinstance(model, train.Run):
        suspects = detect(model, runtime, k, args.min_count, reference)[: args.top or 20]
        print(json.dumps(suspects, indent=2) if args.json else suspect_table(suspects))
        return None
    analysis = Analysis(args.token, model, runtime, k, reference)
    reports = [analysis.report(q) for q in range(len(args.token))]
    print(json.dumps(reports, indent=2) if args.json else describe(analysis, args.top or args.k or 20))
    return analysis


def make_parser() -> train.Parser:
    parser = train.Parser(__doc__, "With the toolkit, --plot FILE also draws the t-SNE of Figure 1.")
    add = parser.add_argument
    add("--token", nargs="+", action="extend", metavar="WORD", help="show these words' neighbors")
    add("--detect", action="store_true", help="rank the suspect words of a --run")
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained model (default: {DEFAULT_MODEL})")
    add("--run", help="a run's folder: compare its encoder with the one that it started from")
    add("--reference", metavar="RUN", help="the run that judges polarity; best an ideal model (default: --run)")
    add("--k", type=int, metavar="N", help=f"neighbors of each word (default: {K}, of which a table shows --top)")
    add("--min-count", type=int, default=5, metavar="N", help="--detect skips words in fewer rows (default: 5)")
    add("--top", type=int, metavar="N", help="how many suspects or neighbors to show (default: 20, or a given --k)")
    add("--json", action="store_true", help="print JSON in place of tables")
    return parser


def check_flags(parser: train.Parser, args: argparse.Namespace) -> None:
    if args.help:
        parser.print_help()
        parser.exit()
    if bool(args.token) == args.detect:
        parser.error("give one of --token and --detect")
    if args.run and args.model:
        parser.error("a run brings its own model: give --model or --run, not both")
    if args.detect and not args.run:
        parser.error("--detect needs --run: to find suspect words in a file, use audit.py")
    if args.top is not None and args.top < 1:
        parser.error("--top must be 1 or more")


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args, unknown = parser.parse_known_args(argv)
    lacking = f"there is no flag {unknown[0]}" if unknown else None
    with train.as_script(parser):
        try:
            if not lacking:
                check_flags(parser, args)
                model = train.open_run(args.run) if args.run else load(args.model or DEFAULT_MODEL)
                reference = train.open_run(args.reference) if args.reference else None
        except UserError as error:  # such as a run or a model of another kind
            lacking = str(error)
        if not lacking:
            show(args, model, reference)
    if lacking:  # the door: the toolkit takes the whole command
        try:
            from nflkit.commands import neighbors as toolkit
        except ModuleNotFoundError as error:
            parser.error(f"{lacking}. The toolkit does more, but {error.name} is not installed")
        toolkit.main(argv)


if __name__ == "__main__":
    main()
