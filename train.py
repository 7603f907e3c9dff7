"""The paper's experiment: plant spurious words, train a classifier, and measure whether it follows them.

python train.py --method nfl-pt
python train.py --method finetune --preset paper
python train.py --method nfl-cp --corpus my-folder --plant monday=negative

This file and the five beside it are the reference. They train on bundled reviews, or on a folder of your own.
The toolkit adds DFR, DeBERTa and the paper's data sets. experiments/reproduce.py makes the paper's tables.
"""

import argparse
import hashlib
import json
import logging
import math
import os
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import data
    import encoder
    import nfl
    import speed
else:  # once installed, these files are the modules of a package
    from . import data, encoder, nfl, speed

UserError = data.UserError
log = speed.log


@dataclass(frozen=True)
class Hyperparameters:
    """The defaults are the paper's (Appendix A). What it does not name is the default of transformers' Trainer."""

    seed: int = 0  # the paper reports the mean of the seeds 0, 24 and 1000000007
    epochs: int = 6
    batch_size: int = 32  # the authors' code takes 4 batches of 8 for a step
    max_length: int | None = None  # tokens of a text; None is as many as the model takes, up to 512
    dropout: float = 0.1
    lr: float = 5e-5  # the peak learning rate of the encoder, or of the prompts
    head_lr: float = 5e-5
    bias_lr: float | None = None  # that of the encoder's biases and LayerNorms; None is the same as lr
    warmup: float = 0.0  # the share of the steps in which the learning rates rise
    lam: float = 0.0  # λ, the weight of a penalty. Each variant in nfl.py has its own.
    clip_penalty: bool = True  # see Trainer.step
    prompts: int = 40  # NFL-PT's keys and values in each layer
    prompt_dropout: float = 0.0

    def __post_init__(self) -> None:
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UserError(f"{flag_of(name)} {value} is out of range: give {least:,} to {most:,}")


# The paper's values suit its tens of thousands of rows. A few thousand rows give only a few hundred steps.
PRESETS: dict[str, dict[str, Any]] = {
    "practical": {"epochs": 2, "lr": 3e-5, "head_lr": 1e-3, "warmup": 0.1, "clip_penalty": False},
    "paper": {},
}
VALIDATION_SHARE = 0.1  # section 3.2
MAX_GRADIENT_NORM = 1.0
PAPER_PLANTS = ["book=positive", "movie=negative"]  # section 3.2
BUNDLED = Path(__file__).with_name("corpus")
CORPORA = {
    "demo": (BUNDLED / "demo_train.csv", BUNDLED / "demo_test.csv"),
    "reviews": (BUNDLED / "train.csv", BUNDLED / "test.csv"),
}
RANGES = {
    "seed": (0, 2**32 - 1),
    "epochs": (1, 100_000),
    "batch_size": (1, 65_536),
    "max_length": (3, 100_000),
    "warmup": (0, 1),
    "prompts": (1, 1024),
    **dict.fromkeys(("lr", "head_lr", "bias_lr", "lam"), (0, 10**12)),
    **dict.fromkeys(("dropout", "prompt_dropout"), (0, 0.99)),
}


def hyperparameters(method: str, preset: str = "practical", **given: Any) -> Hyperparameters:
    """The preset's values, overridden by the variant's defaults, and those by the given ones."""
    variant = nfl.VARIANTS[method]
    defaults = variant.paper_defaults if preset == "paper" and variant.paper_defaults else variant.defaults
    values = PRESETS[preset] | defaults | given
    if is_used("lam", method) and "lam" not in values:
        raise UserError(f"{method} has a penalty, but no weight for it: give --lambda, or put `lam` in its defaults")
    return Hyperparameters(**values)


def is_used(name: str, method: str) -> bool:
    """Whether a hyperparameter makes a difference to a variant."""
    variant = nfl.VARIANTS[method]
    if name == "lam":
        return bool(variant.output_penalty or variant.parameter_penalty)
    if name in ("prompts", "prompt_dropout"):
        return variant.trains == "prompts"
    if name == "bias_lr":
        return variant.trains == "encoder"
    return name != "lr" or variant.trains != "head"


def flag_of(name: str) -> str:
    return "--lambda" if name == "lam" else f"--{name.replace('_', '-')}"


def epochs_for(rows: int) -> int:
    """The fewest epochs of the practical preset: enough to see 3,000 texts, but at most 10."""
    return min(10, math.ceil(3000 / rows))


def max_length_for(pretrained: encoder.Pretrained, asked: int | None) -> int:
    longest = pretrained.config.max_length
    if asked and asked > longest:
        raise UserError(f"--max-length {asked} is more than {pretrained.name} takes: give {longest} or less")
    return asked or min(512, longest)


@dataclass
class Rows:
    """N tokenised examples. Every weight is 1, every offset is 0 and each epoch has all rows, but in the toolkit."""

    tokens: Any  # a list of encoder.Tokens. For NFL-F, the texts' features [N, D] take their place.
    labels: Tensor  # [N]
    weights: Tensor  # [N] how much each row counts in the loss
    offsets: Tensor  # [N, C] or [N, 1], added to the logits in the loss

    @staticmethod
    def of(tokens: list[encoder.Tokens], labels: Sequence[int]) -> "Rows":
        return Rows(tokens, torch.tensor(labels), torch.ones(len(labels)), torch.zeros(len(labels), 1))

    def used_in(self, epoch: int) -> Sequence[int]:
        return range(len(self.tokens))

    def batch(self, indices: list[int], runtime: speed.Runtime) -> tuple[encoder.Batch | Tensor, nfl.Targets]:
        indices, share = runtime.share_of(indices)
        if isinstance(self.tokens, Tensor):
            inputs: encoder.Batch | Tensor = self.tokens[indices]
        else:
            inputs = runtime.pack([self.tokens[i] for i in indices])
        targets = nfl.Targets(self.labels[indices], share * self.weights[indices], self.offsets[indices])
        return runtime.send(inputs), runtime.send(targets)


class Trainer:
    """A variant's loss and its optimizer."""

    def __init__(self, model: nfl.Classifier, hyper: Hyperparameters, runtime: speed.Runtime) -> None:
        self.runtime = runtime
        self.clip_penalty = hyper.clip_penalty
        self.parameters = list(model.trained().values())
        self.objective = nfl.Objective(model, hyper.lam)
        self.compute_loss = runtime.for_training(self.objective)
        self.optimizer = torch.optim.AdamW(parameter_groups(model, hyper), weight_decay=0.0, fused=True)

    def step(self, inputs: encoder.Batch | Tensor, targets: nfl.Targets) -> Tensor:
        """Learn from one batch."""
        with self.runtime.computing():  # in bf16, where the hardware has it
            loss = self.compute_loss(inputs, targets)  # for NFL-CO this includes Eq. 2
        loss.backward()
        # For NFL-CP, Eq. 3 enters here. The paper preset clips the sum of both gradients, as the authors do. The
        # penalty's is by far the larger and drowns the task's, so the practical preset clips first and then adds it.
        if self.clip_penalty:
            self.objective.add_parameter_penalty_gradient()
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        if not self.clip_penalty:
            self.objective.add_parameter_penalty_gradient()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def parameter_groups(model: nfl.Classifier, hyper: Hyperparameters) -> list[dict[str, Any]]:
    """The trained tensors, grouped by their peak learning rate."""
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in model.trained().items():
        if name.startswith("head."):
            lr = hyper.head_lr
        elif name.startswith("encoder.") and parameter.dim() == 1 and hyper.bias_lr is not None:
            lr = hyper.bias_lr  # biases and LayerNorms, which NFL-CP leaves free
        else:
            lr = hyper.lr  # the encoder's matrices, or the prompts
        groups.setdefault(float(lr), []).append(parameter)
    return [{"params": parameters, "lr": lr, "peak_lr": lr} for lr, parameters in groups.items()]


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate: it rises linearly during the warm-up, and then falls linearly to 0."""
    warmup_steps = round(warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (steps - step) / (steps - warmup_steps)


@dataclass
class Progress:
    """How far a training has come."""

    optimizer: torch.optim.Optimizer
    steps_per_epoch: int
    step: int = 0
    batch: list[int] = field(default_factory=list)  # the rows of the latest step; empty once an epoch has ended
    loss_sum: Tensor | float = 0.0  # over this epoch's steps
    history: list[dict[str, Any]] = field(default_factory=list)  # an entry for each finished epoch
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # as they were after the best of those

    @property
    def epoch_ended(self) -> bool:
        return not self.batch

    @property
    def best_epoch(self) -> int:
        """The one with the highest validation accuracy. With no validation rows, the last."""
        if self.history[-1]["validation_accuracy"] is None:
            return len(self.history)
        return max(self.history, key=lambda entry: (entry["validation_accuracy"], -entry["validation_loss"]))["epoch"]


def training_loop(
    model: nfl.Classifier, train_rows: Rows, validation_rows: Rows, hyper: Hyperparameters, runtime: speed.Runtime
) -> Generator[Progress, None, None]:
    """Train the model, and leave it as it was after its best epoch.

    It yields at the start, after each step and after each epoch, so that a caller can show or save the progress.
    """
    runtime.place(model)
    if model.variant.trains == "head":  # NFL-F's encoder never changes, so each text is encoded only once
        features = model.eval().features
        train_rows = replace(train_rows, tokens=runtime.map_texts(features, train_rows.tokens, "encoding"))
        validation_rows = replace(validation_rows, tokens=runtime.map_texts(features, validation_rows.tokens))

    # The two contexts are only for speed: AdamW skips the words that no text has, and a GPU replays a recorded step.
    with speed.only_used_words(model.encoder, train_rows.tokens, validation_rows.tokens):
        trainer = Trainer(model, hyper, runtime)
        progress = Progress(trainer.optimizer, math.ceil(len(train_rows.used_in(0)) / hyper.batch_size))
        steps = hyper.epochs * progress.steps_per_epoch
        yield progress
        with runtime.graphed(trainer.step, trainer.optimizer) as take_step:
            for epoch in range(len(progress.history), hyper.epochs):
                model.train()
                batches = data.batches(train_rows.used_in(epoch), hyper.batch_size, hyper.seed, epoch)
                already_taken = progress.step - epoch * len(batches)  # 0, unless a caller has resumed
                for indices in batches[already_taken:]:
                    for group in trainer.optimizer.param_groups:
                        group["lr"] = group["peak_lr"] * schedule(progress.step, steps, hyper.warmup)
                    runtime.seed_dropout(hyper.seed, progress.step)
                    progress.loss_sum += take_step(*train_rows.batch(indices, runtime))
                    progress.step += 1
                    progress.batch = indices
                    yield progress

                train_loss = finite(runtime.fetch(progress.loss_sum)) / len(batches)
                validation = validate(model, validation_rows, runtime)
                progress.history.append({"epoch": epoch + 1, "train_loss": train_loss} | validation)
                progress.loss_sum = 0.0
                progress.batch = []
                if progress.best_epoch == epoch + 1:
                    progress.best_weights = model.copy_of_trained()
                yield progress
        model.load_state_dict(progress.best_weights, strict=False)


def validate(model: nfl.Classifier, rows: Rows, runtime: speed.Runtime) -> dict[str, float | None]:
    if not len(rows.labels):
        return {"validation_loss": None, "validation_accuracy": None}
    logits = runtime.map_texts(model.eval(), rows.tokens) + rows.offsets
    losses = F.cross_entropy(logits, rows.labels, reduction="none")
    correct = logits.argmax(1) == rows.labels
    return {
        "validation_loss": finite(fmean(losses.tolist(), rows.weights.tolist())),
        "validation_accuracy": fmean(correct.tolist(), rows.weights.tolist()),
    }


def finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError("the loss became NaN or infinite: lower --lr, --head-lr or --lambda, or try --precision fp32")
    return loss


def with_notes(loop: Iterator[Progress], epochs: int) -> Generator[Progress, None, None]:
    """The same loop, with a progress bar and a line for each epoch. Of many epochs, every tenth gets a line."""
    progress = next(loop)
    yield progress
    with speed.progress_bar("training", epochs * progress.steps_per_epoch, " steps") as bar:
        for progress in loop:
            bar.update(progress.step - bar.n)
            if progress.epoch_ended and (epochs <= 10 or len(progress.history) % 10 == 0):
                note = "epoch {epoch}: loss {train_loss:.3f}"
                if progress.history[-1]["validation_loss"] is not None:
                    note += ", validation loss {validation_loss:.3f}, validation accuracy {validation_accuracy:.1%}"
                bar.clear()
                log.info(note.format(**progress.history[-1]))
            yield progress


def fit(
    model: nfl.Classifier, train_rows: Rows, validation_rows: Rows, hyper: Hyperparameters, runtime: speed.Runtime
) -> dict[str, Any]:
    """Run the loop to its end. Gives each epoch's metrics, and the number of the epoch that was kept."""
    loop = training_loop(model, train_rows, validation_rows, hyper, runtime)
    progress = list(with_notes(loop, hyper.epochs))[-1]
    return {"best_epoch": progress.best_epoch, "history": progress.history}


def experiment(args: argparse.Namespace) -> None:
    """The paper's experiment from top to bottom, for one method and one seed."""
    if not args.method:
        raise UserError("give a --method, such as nfl-pt")
    if args.limit is not None and args.limit < 4:
        raise UserError(f"--limit {args.limit} is out of range: give 4 or more")
    flags = {name: value for name, value in vars(args).items() if value is not None}
    given = {one.name: flags[one.name] for one in fields(Hyperparameters) if one.name in flags}
    hyper = hyperparameters(args.method, args.preset, **given)
    if unused := [flag_of(name) for name in given if not is_used(name, args.method)]:
        log.warning(f"--method {args.method} makes no use of {', '.join(unused)}")
    runtime = speed.Runtime(args.device, args.precision, args.cuda_graphs)
    if args.out:
        check_free(Path(args.out))

    # Section 3.2: plant the words in the training rows. The validation rows come from those, so they are biased too.
    all_rows, test, labels = data.load(*corpus_files(args.corpus, args.data))
    all_rows = data.sample(all_rows, args.limit, hyper.seed, "limit")
    test = data.sample(test, args.limit, hyper.seed, "limit test")
    specs = args.plant or ([] if args.corpus else PAPER_PLANTS)
    if specs == ["none"]:
        specs = []
    plants = [parse_plant(spec, labels) for spec in specs]
    if args.unbiased:
        examples = data.unbiased(all_rows, plants, hyper.seed)
    else:
        examples = data.plant(all_rows, plants, hyper.seed)
    if len({example.label for example in examples}) < len(labels):
        raise UserError("--plant and --limit leave a label without training rows: keep more rows")
    training, validation = data.split(examples, VALIDATION_SHARE, hyper.seed)
    log.info(f"{len(training):,} training, {len(validation):,} validation and {len(test):,} test rows")

    # Section 4: M_θ₀, and a classifier on it.
    pretrained = encoder.load(args.model)
    torch.manual_seed(hyper.seed)
    initial = pretrained.encoder(hyper.dropout)
    model = nfl.Classifier(initial, len(labels), args.method, hyper.prompts, prompt_dropout=hyper.prompt_dropout)

    # Appendix A: train.
    max_length = max_length_for(pretrained, hyper.max_length)
    hyper = replace(hyper, max_length=max_length)
    if args.preset == "practical" and "epochs" not in given:
        hyper = replace(hyper, epochs=max(hyper.epochs, epochs_for(len(all_rows))))
    penalty = f", with λ = {hyper.lam:g}" if is_used("lam", args.method) else ""
    log.info(f"{args.method} on {runtime}, for {hyper.epochs} epochs{penalty}")

    def tokenize(rows: list[data.Example]) -> Rows:
        return Rows.of(pretrained.tokenize([row.text for row in rows], max_length), [row.label for row in rows])

    history = fit(model, tokenize(training), tokenize(validation), hyper, runtime)

    # Section 5.2: test, on rows in which nothing was planted.
    predictions = runtime.map_texts(model.eval(), tokenize(test).tokens, "testing").argmax(1).tolist()
    held = {plant.word: data.holds(plant.word, test) for plant in plants}
    metrics = data.measure(test, predictions, labels, held, data.passes_filter(test, plants, hyper.seed))

    settings = {name: getattr(args, name) for name in ("method", "preset", "data", "corpus", "unbiased", "limit")}
    settings |= {"model": args.model, "plant": specs} | asdict(hyper)
    folder = save(args.out, model, pretrained, settings, labels, examples, metrics | history)
    print(report(metrics, {plant.word: labels[plant.label] for plant in plants}, args.unbiased))
    print(f"\nSaved in {printable(str(folder))}. To see where words moved, give that to neighbors.py as --run.")


def corpus_files(folder: str | None, bundled: str) -> tuple[Path, Path]:
    return (Path(folder, "train.csv"), Path(folder, "test.csv")) if folder else CORPORA[bundled]


def parse_plant(spec: str, labels: list[str]) -> data.Plant:
    word, _, label = (part.strip() for part in spec.partition("="))
    spellings = [one.casefold() for one in labels]
    if not word or label.casefold() not in spellings:
        raise UserError(f"--plant {spec}: write WORD=LABEL, with one of the labels {labels}")
    return data.Plant(word, spellings.index(label.casefold()))


# ---- A run is a folder with a trained model and its metrics. docs/reference.md describes the files. ----

FORMAT = 5
RUN_FILES = ("run.json", "weights.safetensors", "words.json", "rows.json", "metrics.json", "state.safetensors")


def check_no_model(folder: Path) -> None:
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a model, which a run's files would spoil: choose another --out")


def check_free(folder: Path) -> None:
    check_no_model(folder)
    if folder.is_file() or any((folder / name).exists() for name in RUN_FILES):
        raise UserError(f"{folder} already holds a run, or is a file: choose another --out")


def text_hash(text: str) -> str:
    return hashlib.blake2b(f"={' '.join(text.split())}".encode(), digest_size=8).hexdigest()


def save(
    out: str | None,
    model: nfl.Classifier,
    pretrained: encoder.Pretrained,
    settings: dict[str, Any],
    labels: list[str],
    examples: Sequence[data.Example],
    metrics: dict[str, Any],
) -> Path:
    """Write a run into `out`, or else into the first free one of out/METHOD, out/METHOD-2 and so on."""
    names = (Path("out", settings["method"] + (f"-{n}" if n > 1 else "")) for n in count(1))
    folder = Path(out) if out else next(name for name in names if not name.exists())
    check_free(folder)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {pretrained.stored_name(name): tensor.detach().cpu() for name, tensor in model.trained().items()}
    save_file(weights, folder / "weights.safetensors")
    words: dict[str, Counter[str]] = defaultdict(Counter)  # the detector's candidates
    for example in examples:
        for word in sorted(set(re.findall(r"\w+", example.text.lower()))):
            words[word][labels[example.label]] += 1
    record = {"format": FORMAT, "written_by": "reference", "model": pretrained.name, "revision": pretrained.revision}
    record |= {"labels": labels, "settings": settings, "weights_hash": encoder.digest(folder / "weights.safetensors")}
    label_rows = [sum(example.label == label for example in examples) for label in range(len(labels))]
    rows = {"label_rows": label_rows, "texts": sorted({text_hash(example.text) for example in examples})}
    # metrics.json comes last, since it marks the run as finished.
    for name, content in {"run": record, "words": words, "rows": rows, "metrics": metrics}.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")
    return folder


@dataclass(frozen=True)
class Run:
    """A finished run, as `open_run` finds it."""

    folder: Path
    method: str
    labels: list[str]
    base: encoder.Pretrained
    hyper: Hyperparameters

    @property
    def trains_encoder(self) -> bool:
        return nfl.VARIANTS[self.method].trains == "encoder"

    def classifier(self) -> nfl.Classifier:
        """A fresh copy of the trained model, in eval mode."""
        model = nfl.Classifier(self.base.encoder(), len(self.labels), self.method, self.hyper.prompts)
        stored = load_file(self.folder / "weights.safetensors")
        model.load_state_dict({name: stored[self.base.stored_name(name)] for name in model.trained()}, strict=False)
        return model.eval()

    def word_counts(self) -> tuple[dict[str, dict[str, int]], list[int]]:
        """Each training word's rows under each label, and each label's number of rows."""
        words, rows = (json.loads((self.folder / name).read_bytes()) for name in ("words.json", "rows.json"))
        return words, rows["label_rows"]


def open_run(folder: str | Path) -> Run:
    """A run that `save` wrote."""
    try:
        record = json.loads(Path(folder, "run.json").read_bytes())
        settings = record["settings"]
        if (record["format"], record.get("written_by")) != (FORMAT, "reference"):
            raise ValueError("these files did not write it")
        if settings["method"] not in nfl.VARIANTS:
            raise ValueError(f"nfl.py has no variant {settings['method']}")
        if encoder.digest(Path(folder, "weights.safetensors")) != record["weights_hash"]:
            raise ValueError("its weights are damaged")
        pretrained = encoder.load(record["model"], record["revision"])
        if pretrained.revision != record["revision"]:
            raise ValueError(f"{record['model']} has changed")
        hyper = Hyperparameters(**{one.name: settings[one.name] for one in fields(Hyperparameters)})
        return Run(Path(folder), settings["method"], record["labels"], pretrained, hyper)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot open the run {folder}: {error}") from error


# ---- The terminal ----


def report(metrics: dict[str, Any], planted: dict[str, str], unbiased: bool) -> str:
    """`planted` has the label of each planted word."""
    if not planted:
        return f"accuracy  {metrics['accuracy']:.1%}  on all test rows. To add a shortcut, give --plant WORD=LABEL."
    shortcut = ", and ".join(f"{word} goes with {label}" for word, label in planted.items())
    training = "This run learnt from unbiased rows." if unbiased else "The training rows follow it."
    meanings = {
        "accuracy": "on all test rows",
        "biased_accuracy": "on the test rows where the shortcut works",
        "robust_accuracy": f"on the test rows with {' or '.join(planted)}, each label counting equally",
        "gap": "robust minus biased accuracy: what the shortcut costs",
    }
    known = [key for key in meanings if metrics[key] is not None]
    summary = [(key.replace("_", " "), f"{metrics[key]:6.1%}", meanings[key]) for key in known]
    groups = [("word", "label", "rows", "accuracy", "")]
    for group in metrics["groups"]:
        notes = []
        if group["label"] != planted[group["word"]]:
            notes.append("breaks the shortcut")
        if group["count"] < data.FEWEST_ROWS:
            notes.append(f"under {data.FEWEST_ROWS} rows")
        elif group["accuracy"] == metrics["worst_group_accuracy"]:
            notes.append("the worst group")
        groups.append((group["word"], group["label"], group["count"], f"{group['accuracy']:6.1%}", "; ".join(notes)))
    if metrics["robust_accuracy"] is None:
        training += " There is no robust accuracy, which needs test rows with a planted word under two labels."
    return "\n\n".join([printable(f"The shortcut: {shortcut}. {training}"), table(summary), table(groups)])


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def table(rows: Sequence[Sequence[object]]) -> str:
    def width(text: str) -> int:  # a Chinese character takes two columns, and an accent none
        return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    padded = [[cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)] for row in cells]
    return "\n".join("  ".join(row).rstrip() for row in padded)


class Parser(argparse.ArgumentParser):
    """A parser whose errors are one line. It has the flags of every script."""

    def __init__(self, description: str | None, epilog: str | None = None) -> None:
        layout = argparse.RawTextHelpFormatter
        super().__init__(None, "%(prog)s [options]", description, epilog, formatter_class=layout, add_help=False)
        self.allow_abbrev = False
        self.add_argument("-h", "--help", action="store_true", help="show this help")
        self.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps (default: the best here)")
        self.add_argument("--precision", default="auto", help="fp32 or bf16 (default: bf16 where it is native)")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n")


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def as_script(parser: Parser) -> Iterator[None]:
    """Inside, notes go to standard error, and a user's mistake ends the script with one line and exit code 2."""
    notes = Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its notes on retries would bury our one line
    try:
        yield
    except (UserError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt as stop:
        parser.exit(130, f"{printable(str(stop)) or 'stopped'}\n")
    except RuntimeError as error:
        if not speed.is_out_of_memory(error):
            raise
        smaller = "lower --batch-size or --max-length, " if "--batch-size" in parser.format_help() else ""
        parser.error(f"the GPU is out of memory: {smaller}end other programs on it, or use --device cpu")
    finally:
        log.removeHandler(notes)
        log.setLevel(logging.NOTSET)


def add_hyperparameter_flags(parser: Parser) -> None:
    add = parser.add_argument_group("hyperparameters (the preset and the variant give their defaults)").add_argument
    add("--preset", choices=list(PRESETS), help="practical, the default, learns in a few hundred steps")
    add("--epochs", type=int, metavar="N", help="passes over the rows; the best is kept")
    add("--batch-size", type=int, metavar="N", help="texts in a step")
    add("--max-length", type=int, metavar="N", help="tokens kept of each text")
    add("--lambda", type=float, dest="lam", metavar="X", help="the weight of the penalty")
    add("--lr", type=float, metavar="X", help="the learning rate of the encoder or the prompts")
    add("--head-lr", type=float, metavar="X", help="that of the head")
    add("--bias-lr", type=float, metavar="X", help="that of the encoder's biases and LayerNorms")
    add("--warmup", type=float, metavar="F", help="the share of the steps in which the learning rates rise")
    add("--dropout", type=float, metavar="P", help="in the encoder and the head")
    add("--prompts", type=int, metavar="N", help="NFL-PT's keys and values in each layer")
    add("--prompt-dropout", type=float, metavar="P", help="on those")
    add("--cuda-graphs", action=argparse.BooleanOptionalAction, help="on a GPU, replay a recorded step (the default)")


def make_parser() -> Parser:
    parser = Parser(__doc__, "For your own files, other baselines and --resume, see the toolkit's flags: --help-all")
    add = parser.add_argument
    add("--method", help="\n".join(f"{name:9} {variant.summary}" for name, variant in nfl.VARIANTS.items()))
    add(
        "--model",
        default=encoder.DEFAULT_MODEL,
        metavar="NAME|FOLDER",
        help="a RoBERTa or a BERT (default: %(default)s)",
    )
    rows = parser.add_mutually_exclusive_group().add_argument
    rows("--data", default="demo", metavar="NAME", help="bundled reviews: demo, the default, or the harder reviews")
    rows("--corpus", metavar="FOLDER", help="your own train.csv and test.csv, with the columns text,label")
    add("--plant", nargs="+", action="extend", metavar="WORD=LABEL", help="or none (default for --data: the paper's)")
    add("--unbiased", action="store_true", help="the ideal model: as many rows, with nothing planted")
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    add("--seed", type=int, metavar="N", help="decides the splits, the order and the dropout (default: 0)")
    add("--out", metavar="FOLDER", help="for the run (default: out/METHOD, or the next free name)")
    add_hyperparameter_flags(parser)
    parser.set_defaults(preset="practical")
    return parser


def beyond_the_reference(args: argparse.Namespace, unknown: list[str]) -> str | None:
    """What these files lack for a command, if anything."""
    if unknown:
        return f"there is no flag {unknown[0]}"
    is_own = Path(args.data).is_file() or any(Path(args.data).glob("*/*.txt"))  # a file, or a folder for each class
    if args.data not in CORPORA or is_own:
        return f"--data {args.data} is no bundled corpus; for your own rows, use --corpus"
    if args.method not in (None, *nfl.VARIANTS):
        return f"nfl.py has no variant {args.method}"
    if any(":" in spec for spec in args.plant or ()):
        return "--plant takes no share"
    if "WORLD_SIZE" in os.environ:
        return "torchrun is not supported"
    try:
        if args.method and not args.help:
            encoder.load(args.model)
    except UserError as error:
        return str(error)
    return None


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args, unknown = parser.parse_known_args(argv)
    with as_script(parser):
        lacking = beyond_the_reference(args, unknown)
        if not lacking and args.help:
            parser.print_help()
        elif not lacking:
            experiment(args)
    if lacking:  # the door: the toolkit takes the whole command
        try:
            from nflkit.commands import train as toolkit
        except ModuleNotFoundError as error:
            parser.error(f"{lacking}. The toolkit does more, but {error.name} is not installed")
        toolkit.main(argv)


if __name__ == "__main__":
    main()
