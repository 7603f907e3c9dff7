"""Train a text classifier that ignores spurious words, and measure whether it does.

python train.py --method nfl-pt
python train.py --method finetune --data tickets.csv --debias auto
"""

# The five lesson files belong to the package nflkit, and import each other through it.
# Settings holds a method's λ, learning rates and epochs. A Runtime says on which device to compute.

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit import cli, data
from nflkit.data import measure as measure
from nflkit.encoder import Batch
from nflkit.nfl import Classifier, Objective, Targets, constrained_weights
from nflkit.reports.training_summary import print_report
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, METHODS, PRESETS, WAYS, Settings, make_settings, warn_of_unused
from nflkit.tables.datasets import Dataset
from nflkit.training import dfr, two_stages
from nflkit.training.dfr import dfr_settings
from nflkit.training.job import Job, open_job
from nflkit.training.preparation import Prepared, finish, prepare
from nflkit.training.tracker import Tracker, tracking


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
        # This context computes in bf16 where the hardware has it. On a CPU it also replaces PyTorch's dropout and
        # attention with faster code for the same mathematics.
        with self.runtime.computing():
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
    # runtime.pack is data.pack, with the widths that suit the device.
    inputs = runtime.pack([rows.tokens[i] for i in indices]) if features is None else features[indices]
    targets = Targets(rows.labels[indices], weights * rows.weights[indices], rows.offsets[indices])
    return runtime.send(inputs), runtime.send(targets)


@torch.no_grad()
def validate(model: Classifier, rows: data.Rows, features: Tensor | None, runtime: Runtime) -> dict[str, Any]:
    model.eval()
    if not rows.tokens:
        return {"validation_loss": None, "validation_accuracy": None}
    # map_texts packs the texts into batches, calls the model on each with no gradient, and keeps the texts' order.
    logits = runtime.map_texts(model, rows.tokens) if features is None else model(runtime.send(features)).cpu()
    losses = F.cross_entropy(logits + rows.offsets, rows.labels, reduction="none")
    correct = (logits + rows.offsets).argmax(1) == rows.labels
    figures = {"validation_loss": losses, "validation_accuracy": correct}
    if rows.offsets.any():
        figures["validation_accuracy_without_offsets"] = logits.argmax(1) == rows.labels
    return {name: fmean(values.tolist(), rows.weights.tolist()) for name, values in figures.items()}


def best_epoch(history: list[dict[str, Any]]) -> int:
    if history[-1]["validation_accuracy"] is None:  # with no validation rows, the last epoch is kept
        return len(history)
    return max(history, key=lambda entry: (entry["validation_accuracy"], -entry["validation_loss"]))["epoch"]


@dataclass
class Progress:
    """How far a training has come."""

    step: int = 0
    loss_sum: Tensor | float = 0.0  # over this epoch's steps
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each finished epoch
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # as they were after the best of those epochs


def fit(
    model: Classifier,
    train_rows: data.Rows,
    validation_rows: data.Rows,
    settings: Settings,
    runtime: Runtime,
    tracker: Tracker | None = None,
) -> dict[str, Any]:
    """Train the model (Appendix A), and leave it as it was after its best epoch. Returns each epoch's figures.

    The `train_loss` includes NFL-CO's penalty, but not NFL-CP's. A tracker is optional, and nothing in the paper
    needs one. It shows a progress bar, and saves the training so that a stopped one can go on.
    """
    runtime.place(model)  # moves it to the device
    train_features = validation_features = None
    if settings.method == "nfl-f":  # its encoder never changes, so each text is encoded only once, in batches
        model.eval()
        train_features = runtime.map_texts(model.features, train_rows.tokens, description="encoding")
        validation_features = runtime.map_texts(model.features, validation_rows.tokens)
    trainer, progress = Trainer(model, settings, runtime), Progress()
    # This is trainer.step itself. Only with --cuda-graphs does a GPU record the step once and then replay it.
    take_step = runtime.graphed(trainer.step, trainer.optimizer)
    steps_per_epoch = math.ceil(len(train_rows.used_in(epoch=0)) / settings.batch_size)
    steps = settings.epochs * steps_per_epoch
    if tracker:  # if a training was stopped, this changes these three back to what they were then
        tracker.start(model, trainer.optimizer, progress, steps)

    for epoch in range(len(progress.history), settings.epochs):
        model.train()
        batches = data.batches(train_rows.used_in(epoch), settings.batch_size, settings.seed, epoch)
        already_taken = progress.step - epoch * steps_per_epoch  # 0, unless this epoch was stopped halfway
        for indices in batches[already_taken:]:
            for group in trainer.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * schedule(progress.step, steps, settings.warmup)
            runtime.seed_dropout(settings.seed, progress.step)  # so that a resumed training drops the same values
            inputs, targets = make_batch(train_rows, train_features, indices, settings.batch_size, runtime)
            progress.loss_sum += take_step(inputs, targets)
            progress.step += 1
            if tracker:  # it moves the bar, and saves on Ctrl-C; only --debias-by dro has a use for the indices
                tracker.end_step(indices)

        # Under torchrun each process has its own sum of losses. In a single process, their mean is just that sum.
        train_loss = runtime.processes.mean(float(progress.loss_sum)) / steps_per_epoch
        figures = validate(model, validation_rows, validation_features, runtime)
        progress.history.append({"epoch": epoch + 1, "train_loss": train_loss} | figures)
        progress.loss_sum = 0.0
        if best_epoch(progress.history) == epoch + 1:
            progress.best_weights = {name: p.detach().to("cpu", copy=True) for name, p in model.trained().items()}
        if tracker:  # it prints the epoch's figures, and saves
            tracker.end_epoch()

    for name, parameter in model.trained().items():
        parameter.data.copy_(progress.best_weights[name])
    return {"best_epoch": best_epoch(progress.history), "history": progress.history}


def learn(job: Job, prepared: Prepared) -> tuple[Classifier, dict[str, Any]]:
    """A new model, fitted to the prepared rows, and its epochs' figures."""
    settings = prepared.settings  # with the defaults that depend on the rows filled in
    torch.manual_seed(settings.seed)
    model = job.new_classifier()
    with tracking(job, prepared, model) as tracker:
        return model, fit(model, prepared.train_rows, prepared.validation_rows, settings, job.runtime, tracker)


def train(
    settings: Settings,
    out: str | Path | None = None,
    runtime: Runtime | None = None,
    resume: bool = False,
    dataset: Dataset | None = None,
) -> tuple[Path, dict[str, Any]]:
    """Train and test one model, on `dataset` or else on the settings' data. Returns its run folder and its metrics."""
    with open_job(settings, out, runtime or Runtime(), resume, dataset) as job:  # reads the data and the checkpoint
        if job.finished_metrics is not None:
            return job.folder, job.finished_metrics
        choose = data.unbiased if settings.unbiased or settings.method == "dfr" else data.plant
        # A tenth of the chosen rows is held out for validation, so a biased run picks its epoch with no unbiased row.
        prepared = prepare(job, choose(job.examples, job.plants, settings.seed))
        if settings.method == "dfr":
            model, details = dfr.fit(job, prepared.train_rows)
        elif settings.method == "jtt":  # this baseline and the next are not in the paper
            model, details = two_stages.jtt(job, prepared, learn)
        elif settings.method == "afr":
            model, details = two_stages.afr(job, prepared, learn)
        else:
            model, details = learn(job, prepared)
        return job.folder, finish(job, prepared, model, details)  # tests the model, and saves it


def add_shared_flags(parser: cli.Parser) -> None:
    """The flags that compare.py has too."""
    add = parser.add_argument_group("model and rows").add_argument
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained encoder (default: {DEFAULT_MODEL})")
    add("--validation", metavar="FILE", help="the rows that pick the best epoch (default: 10%% of the training rows)")
    add(
        "--plant",
        nargs="+",
        metavar="WORD=LABEL[:SHARE]",
        help="drop training rows until p(LABEL | WORD) is SHARE, by default 1; or none\n"
        "(default: the paper's words for a named data set, none for a file)",
    )
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    parser.add_file_flags()

    add = parser.add_argument_group("training (defaults come from the preset)").add_argument
    add("--preset", choices=list(PRESETS), default="practical", help="practical (default) learns in few steps")
    add("--epochs", type=int, metavar="N", help="passes over the rows; the best is kept (default: more for few rows)")
    add("--batch-size", type=int, metavar="N", help="texts in a step, over all processes")
    add("--lambda", type=float, dest="lam", metavar="X", help="the weight of the penalty of NFL-CO, NFL-CP or AFR")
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
    add("--first-epochs", type=int, metavar="N", help="jtt: the epochs of the first model")
    add("--upweight", type=int, metavar="N", help="jtt: how many times each of its errors counts")
    add("--gamma", type=float, metavar="X", help="afr: how sharply the hard rows are favoured")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="replay each step as a CUDA graph")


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
        "dfr       refit a run's head on unbiased rows\n"
        "jtt       train twice, repeating the first model's errors\nafr       refit the last layer on the hard rows",
    )
    add("--debias", nargs="+", metavar="FEATURE", help="cancel these words or features, or with auto the audit's")
    add(
        "--debias-by",
        choices=WAYS,
        help="expert     a product of experts\nedit       move the feature to random rows\n"
        "subsample  draw rows so that no group favours a label\nreweight   weight the rows to that end\n"
        "dro        group DRO\n(default: chosen from the data)",
    )
    add("--run", help="dfr: the fine-tuned run; its data settings are the defaults")
    add("--fraction", type=float, metavar="F", help="dfr: the share of the unbiased rows (default: 1)")

    add = parser.add_argument_group("data").add_argument
    add("--data", metavar="NAME|FILE", help="demo (the default) or reviews, both bundled; amazon, jigsaw, sst2; a file")
    add("--test", metavar="FILE", help="default: the data set's own, else a seeded 20%% of --data")
    add("--unbiased", action="store_true", help="the ideal model: as many rows, nothing planted, the same test groups")
    add("--watch", nargs="+", metavar="FEATURE", help="report the groups of these words or features, without planting")
    add("--seed", type=int, metavar="N", help="decides samples, splits, order and dropout (default: 0)")
    add_shared_flags(parser)

    add = parser.add_argument_group("run folder").add_argument
    add("--out", metavar="FOLDER", help="default: out/METHOD, or the next free name")
    add("--resume", action="store_true", help="go on from the saved state; with none, start afresh")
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
