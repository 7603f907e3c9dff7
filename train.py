"""Train a text classifier that ignores spurious words, and measure whether it does.

python train.py --method nfl-pt
python train.py --method nfl-cp --data tickets.csv --debias auto
"""

# The five lesson files belong to the package nflkit, and import each other through it.
# nflkit/settings.py has each method's λ, learning rates and epochs.

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit import cli, data, dfr
from nflkit.dfr import dfr_settings
from nflkit.encoder import Batch
from nflkit.job import Job, open_job
from nflkit.nfl import Classifier, Objective, Targets, constrained_weights
from nflkit.run_report import print_report
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, METHODS, PRESETS, Settings, make_settings, warn_of_unused
from nflkit.sources import Dataset
from nflkit.tracker import Tracker
from nflkit.used_words import only_used_words


class Trainer:
    """A method's loss and its optimizer."""

    def __init__(self, model: Classifier, settings: Settings, runtime: Runtime) -> None:
        self.runtime = runtime
        self.parameters = list(model.trained().values())
        self.objective = runtime.place(Objective(model, settings.method, settings.lam, settings.clip_penalty))
        self.compute_loss = runtime.processes.parallel(self.objective)  # in a single process, the objective itself
        self.optimizer = torch.optim.AdamW(parameter_groups(model, settings), weight_decay=0.0, fused=True)

    def step(self, inputs: Batch | Tensor, targets: Targets) -> Tensor:
        """Learn from one batch."""
        with self.runtime.computing():  # in bf16, where the hardware has it
            loss = self.compute_loss(inputs, targets)  # for NFL-CO this includes Eq. 2
        loss.backward()
        # For NFL-CP, Eq. 3 enters here. The paper preset clips the sum of both gradients, as the authors do. The
        # penalty's is by far the larger and drowns the task's, so the practical preset clips first and then adds it.
        if self.objective.clip_penalty:
            self.objective.add_parameter_penalty_gradient()
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        if not self.objective.clip_penalty:
            self.objective.add_parameter_penalty_gradient()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def parameter_groups(model: Classifier, settings: Settings) -> list[dict[str, Any]]:
    """The trained tensors, grouped by their peak learning rate."""
    matrices = set(constrained_weights(model.encoder))
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in model.trained().items():
        if name.startswith("head."):
            rate = settings.head_lr
        elif name.startswith("encoder.") and parameter not in matrices and settings.bias_lr is not None:
            rate = settings.bias_lr  # biases and LayerNorms, which NFL-CP leaves free
        else:
            rate = settings.lr  # the encoder's matrices, or the prompts
        groups.setdefault(float(rate), []).append(parameter)
    return [{"params": parameters, "lr": rate, "peak_lr": rate} for rate, parameters in groups.items()]


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate: it rises linearly during the warm-up, and then falls linearly to 0."""
    warmup_steps = round(warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (steps - step) / (steps - warmup_steps)


def make_batch(
    rows: data.Rows, features: Tensor | None, indices: list[int], batch_size: int, runtime: Runtime
) -> tuple[Batch | Tensor, Targets]:
    """The rows at these indices, on the device."""
    indices, weights = runtime.my_share(indices, batch_size)  # in a single process: all N rows, each weighing 1 / N
    inputs = runtime.pack([rows.tokens[i] for i in indices]) if features is None else features[indices]
    targets = Targets(rows.labels[indices], weights * rows.weights[indices], rows.offsets[indices])
    return runtime.send(inputs), runtime.send(targets)


@torch.no_grad()
def validate(model: Classifier, rows: data.Rows, features: Tensor | None, runtime: Runtime) -> dict[str, float]:
    model.eval()
    logits = runtime.map_texts(model, rows.tokens) if features is None else model(runtime.send(features)).cpu()
    losses = F.cross_entropy(logits + rows.offsets, rows.labels, reduction="none")
    correct = (logits + rows.offsets).argmax(1) == rows.labels
    figures = {"validation_loss": losses, "validation_accuracy": correct}
    if rows.offsets.any():
        figures["validation_accuracy_without_offsets"] = logits.argmax(1) == rows.labels
    return {name: fmean(values.tolist(), rows.weights.tolist()) for name, values in figures.items()}


def best_epoch(history: list[dict[str, Any]]) -> int:
    return max(history, key=lambda entry: (entry["validation_accuracy"], -entry["validation_loss"]))["epoch"]


def fit(job: Job) -> tuple[Classifier, dict[str, Any]]:
    """Train a classifier (Appendix A), and return it as it was after its best epoch."""
    settings, runtime = job.settings, job.runtime
    choose = data.unbiased if settings.unbiased else data.plant
    examples = choose(job.examples, job.plants, settings.seed)
    # A tenth of these is held out for validation, so a biased run picks its epoch without any unbiased row.
    train_rows, validation_rows = job.prepare(examples, validation_share=0.1)

    torch.manual_seed(settings.seed)
    encoder, classes = job.base.encoder(settings.dropout), len(job.labels)
    model = Classifier(encoder, classes, settings.method, settings.prompts, settings.head, settings.prompt_dropout)
    model = runtime.place(model)
    train_features = validation_features = None
    if settings.method == "nfl-f":  # its encoder never changes, so each text is encoded only once
        train_features = runtime.map_texts(model.eval().features, train_rows.tokens, "encoding")
        validation_features = runtime.map_texts(model.features, validation_rows.tokens)
    steps_per_epoch = math.ceil(len(train_rows.tokens) / settings.batch_size)
    steps = settings.epochs * steps_per_epoch

    # For speed, the embedding table shrinks to these rows' tokens while we train. The result is the same.
    with only_used_words(encoder, train_rows.tokens + validation_rows.tokens):
        trainer = Trainer(model, settings, runtime)
        take_step = runtime.graphed(trainer.step, trainer.optimizer)  # trainer.step itself, unless --cuda-graphs
        # The tracker counts the steps, shows progress, and saves and restores what --resume needs.
        with Tracker(job, model, trainer.optimizer, steps_per_epoch) as tracker:
            for epoch in range(len(tracker.history), settings.epochs):
                model.train()
                batches = data.batches(len(train_rows.tokens), settings.batch_size, settings.seed, epoch)
                for indices in batches[tracker.steps_into_epoch :]:
                    for group in trainer.optimizer.param_groups:
                        group["lr"] = group["peak_lr"] * schedule(tracker.step, steps, settings.warmup)
                    runtime.seed_dropout(settings.seed, tracker.step)
                    loss = take_step(*make_batch(train_rows, train_features, indices, settings.batch_size, runtime))
                    tracker.end_step(loss)
                tracker.end_epoch(validate(model, validation_rows, validation_features, runtime))
                if best_epoch(tracker.history) == epoch + 1:
                    tracker.remember_weights()
                tracker.save()
            tracker.restore_weights()
    return model, {"best_epoch": best_epoch(tracker.history), "history": tracker.history}


def measure(
    test: Sequence[data.Example],
    predictions: Sequence[int],
    labels: Sequence[str],
    held: Mapping[str, Sequence[bool]],
    in_biased_set: Sequence[bool],
) -> dict[str, Any]:
    """The metrics of section 5.2. For each spurious word, `held` says which test rows hold it."""
    correct = [example.label == predicted for example, predicted in zip(test, predictions, strict=True)]

    def outcomes_by_label(chosen: Sequence[bool]) -> dict[int, list[bool]]:
        outcomes: dict[int, list[bool]] = {}
        for example, is_correct, is_chosen in zip(test, correct, chosen, strict=True):
            if is_chosen:
                outcomes.setdefault(example.label, []).append(is_correct)
        return dict(sorted(outcomes.items()))

    # Biased accuracy: on the test rows that planting would keep, where the shortcut still works.
    kept = [is_correct for is_correct, is_kept in zip(correct, in_biased_set, strict=True) if is_kept]
    biased = fmean(kept) if kept else None
    # Robust accuracy: on all test rows with a spurious word. Each label counts equally, as in a balanced sample.
    challenging = outcomes_by_label([any(rows[i] for rows in held.values()) for i in range(len(test))])
    robust = fmean(fmean(outcomes) for outcomes in challenging.values()) if challenging else None
    groups: list[dict[str, Any]] = [
        {"word": word, "label": labels[label], "count": len(outcomes), "accuracy": fmean(outcomes)}
        for word, rows in held.items()
        for label, outcomes in outcomes_by_label(rows).items()
    ]
    return {
        "accuracy": fmean(correct),
        "biased_accuracy": biased,
        "robust_accuracy": robust,
        "gap": None if robust is None or biased is None else robust - biased,
        "worst_group_accuracy": min((group["accuracy"] for group in groups), default=None),
        "groups": groups,
    }


def train(
    settings: Settings,
    out: str | Path | None = None,
    runtime: Runtime | None = None,
    resume: bool = False,
    dataset: Dataset | None = None,
) -> tuple[Path, dict[str, Any]]:
    """Train and test one model, on `dataset` or else on the settings' data. Returns its run folder and its metrics."""
    with open_job(settings, out, runtime or Runtime(), resume, dataset) as job:
        if job.finished_metrics is not None:
            return job.folder, job.finished_metrics
        model, details = dfr.fit(job) if settings.method == "dfr" else fit(job)
        predictions = job.predict(model, [example.text for example in job.test])
        in_biased_set = data.passes_filter(job.test, job.plants, settings.seed)
        metrics = measure(job.test, predictions, job.labels, job.held, in_biased_set)
        return job.folder, job.finish(model, predictions, metrics | details)


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__, less_memory="lower --batch-size or --max-length")
    add = parser.add_argument_group("method").add_argument
    add(
        "--method",
        required=True,
        choices=METHODS,
        metavar="METHOD",
        help="finetune  train everything\nnfl-f     freeze the encoder\nnfl-co    constrain its outputs\n"
        "nfl-cp    constrain its parameters\nnfl-pt    freeze it and tune prompts\n"
        "dfr       refit a run's head on unbiased rows",
    )
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained encoder (default: {DEFAULT_MODEL})")
    add("--debias", nargs="+", metavar="FEATURE", help="cancel these words or features, or with auto the audit's")
    add("--run", help="dfr: the fine-tuned run; its data settings are the defaults")
    add("--fraction", type=float, metavar="F", help="dfr: the share of the unbiased rows (default: 1)")

    add = parser.add_argument_group("data").add_argument
    add("--data", metavar="NAME|FILE", help="demo (the default) or reviews, both bundled; amazon, jigsaw, sst2; a file")
    add("--test", metavar="FILE", help="default: the data set's own, else a seeded 20%% of --data")
    add("--validation", metavar="FILE", help="the rows that pick the best epoch (default: 10%% of the training rows)")
    add(
        "--plant",
        nargs="+",
        metavar="WORD=LABEL[:SHARE]",
        help="drop training rows until p(LABEL | WORD) is SHARE, by default 1; or none\n"
        "(default: the paper's words for a named data set, none for a file)",
    )
    add("--unbiased", action="store_true", help="the ideal model: as many rows, nothing planted, the same test groups")
    add("--watch", nargs="+", metavar="FEATURE", help="report the groups of these words or features, without planting")
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    parser.add_file_flags()

    add = parser.add_argument_group("training (defaults come from the preset)").add_argument
    add("--preset", choices=list(PRESETS), default="practical", help="practical (default) learns in few steps")
    add("--epochs", type=int, metavar="N", help="passes over the rows; the best is kept (default: more for few rows)")
    add("--batch-size", type=int, metavar="N", help="texts in a step, over all processes")
    add("--lambda", type=float, dest="lam", metavar="X", help="the weight of the NFL-CO or NFL-CP penalty")
    add("--prompts", type=int, metavar="N", help="NFL-PT's keys and values in each layer")
    add("--head", choices=["roberta", "linear"], help="RoBERTa's two layers, or a single one as in P-tuning v2")
    add("--max-length", type=int, metavar="N", help="tokens kept of each text (default: 512)")
    add("--dropout", type=float, metavar="P", help="in the encoder and the head")
    add("--prompt-dropout", type=float, metavar="P", help="on NFL-PT's prompts")
    add("--lr", type=float, metavar="X", help="the learning rate of the encoder or the prompts")
    add("--head-lr", type=float, metavar="X", help="that of the head")
    add("--bias-lr", type=float, metavar="X", help="that of the encoder's biases and LayerNorms")
    add("--warmup", type=float, metavar="F", help="the share of the steps in which the rates rise")
    add("--class-weights", choices=["balanced"], help="make each class count the same, however rare it is")
    add("--seed", type=int, metavar="N", help="decides samples, splits, order and dropout (default: 0)")

    add = parser.add_argument_group("run folder").add_argument
    add("--out", metavar="FOLDER", help="default: out/METHOD, or the next free name")
    add("--resume", action="store_true", help="go on from the saved state; with none, start afresh")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="replay each step as a CUDA graph")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    flags = {name: value for name, value in vars(parser.parse_args(argv)).items() if value is not None}
    with cli.as_script(parser):
        runtime = Runtime(flags.pop("device"), flags.pop("precision"), flags.pop("cuda_graphs"))
        method, out, resume = flags.pop("method"), flags.pop("out", None), flags.pop("resume")
        warn_of_unused(method, flags)
        settings = dfr_settings(**flags) if method == "dfr" and "run" in flags else make_settings(method, **flags)
        print_report(*train(settings, out, runtime, resume))


if __name__ == "__main__":
    main()
