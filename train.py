"""Train a text classifier that ignores spurious words, and measure whether it does.

python train.py --method nfl-pt
python train.py --method finetune --data tickets.csv --debias auto
"""

# The five lesson files belong to the package nflkit, and import each other through it.
# Settings holds a method's λ, learning rates and epochs. A Runtime says on which device to compute.

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit import cli, data, flags
from nflkit.encoder import Batch
from nflkit.models.checkpoint import open_model
from nflkit.nfl import Classifier, Objective, Targets, constrained_weights
from nflkit.reports.training_summary import print_report
from nflkit.runs.prediction import TextClassifier
from nflkit.runtime import Runtime
from nflkit.runtime.used_words import only_used_words
from nflkit.settings import Settings
from nflkit.tables.datasets import load_dataset, parse_plants
from nflkit.training import cancelling, dfr, evaluation, rows, second_stage, two_stages
from nflkit.training.dfr import dfr_settings as dfr_settings
from nflkit.training.progress import Progress, Saving
from nflkit.training.run_folder import open_folder


def train(
    settings: Settings, out: str | Path | None = None, runtime: Runtime | None = None, resume: bool = False
) -> tuple[Path, dict[str, Any]]:
    """The paper's experiment, for one method and one seed. Returns the run's folder and its metrics."""
    runtime = runtime or Runtime()
    with open_folder(settings, out, resume, runtime) as folder:
        # 1. Load the labelled texts and the pretrained model. A resumed run keeps its settings and its labels.
        dataset = load_dataset(folder.settings, folder.labels)
        base = open_model(folder.settings.model, folder.revision, folder.settings.ignored_tokenizer_options)
        settings, labels = rows.with_defaults(folder.settings, dataset, base), dataset.labels
        if finished := folder.begin(settings, dataset, base):
            return folder.path, finished

        # 2. Plant the spurious words (section 3.2). Only the ideal model and DFR learn from unbiased rows.
        plants = parse_plants(settings, labels)
        choose = data.unbiased if settings.unbiased or settings.method == "dfr" else data.plant
        examples = choose(dataset.train, plants, settings.seed)

        # 3. Split, as `data.split` does. A tenth of those rows picks the epoch, so no unbiased row guides a biased run.
        training, validation, test = rows.split(examples, dataset, settings)

        # 4. Tokenise: each text becomes the ids of `<s> text </s>`, in a `data.Rows`.
        train_rows, validation_rows, test_rows = rows.tokenise(base, settings, training, validation, test)
        if settings.debias:  # not in the paper
            train_rows, validation_rows, settings = cancelling.cancel(
                train_rows, validation_rows, dataset, base, settings, runtime
            )
        remembered = evaluation.remember(examples, dataset, settings)  # such as the words that `detect` will rank

        # 5. Train a classifier on M_θ₀, which `base.encoder` gets from `Encoder.from_pretrained`.
        torch.manual_seed(settings.seed)
        encoder, classes, saving = base.encoder(settings.dropout), len(labels), Saving(folder, base, settings)
        model = Classifier(encoder, classes, settings.method, settings.prompts, settings.head, settings.prompt_dropout)
        if settings.method == "dfr":
            details = dfr.fit(model, train_rows, settings, runtime)
        elif settings.method in ("jtt", "afr"):  # not in the paper
            details = two_stages.fit_twice(fit, model, train_rows, validation_rows, saving)
        else:
            details = fit(model, train_rows, validation_rows, settings, runtime, saving)
        trained = TextClassifier("the model", model.eval(), base, labels, settings, runtime, dataset.sides)
        if dataset.labelled_production:  # not in the paper
            details |= second_stage.teach(fit, trained, dataset, train_rows, test_rows, remembered)

        # 6. Test (section 5.2), on rows in which nothing was planted.
        logits = runtime.map_texts(model.eval(), test_rows.tokens, "testing")
        predictions = logits.argmax(1).tolist()
        examiner = evaluation.Examiner(settings, labels, dataset.sides, remembered)
        held = examiner.groups(test)  # for each planted or watched word, which test rows hold it
        metrics = data.measure(test, predictions, labels, held, data.passes_filter(test, plants, settings.seed))
        metrics |= examiner.further_figures(metrics["groups"], held, test, logits, predictions)
        metrics |= examiner.stress_tests(trained, test, logits)
        metrics |= {"cancelled": list(settings.cancelled or ()), "production": None} | details

        # 7. Report: save the weights and the metrics, which `main` then prints.
        folder.save(trained, remembered, metrics)
        return folder.path, metrics


def fit(
    model: Classifier,
    train_rows: data.Rows,
    validation_rows: data.Rows,
    settings: Settings,
    runtime: Runtime,
    saving: Saving | None = None,
) -> dict[str, Any]:
    """Train the model (Appendix A), and leave it as it was after its best epoch. Returns each epoch's figures."""
    runtime.place(model)  # moves it to the device
    if settings.method == "nfl-f":  # its encoder never changes, so each text is encoded only once
        train_rows = train_rows._replace(tokens=runtime.map_texts(model.eval().features, train_rows.tokens, "encoding"))
        validation_rows = validation_rows._replace(tokens=runtime.map_texts(model.features, validation_rows.tokens))
    # Two things here are only for speed: AdamW skips the words that no text has, and a GPU replays a recorded step.
    with only_used_words(model.encoder, train_rows.tokens, validation_rows.tokens):
        trainer = Trainer(model, settings, runtime)
        take_step = runtime.graphed(trainer.step, trainer.optimizer, model.encoder, settings)
        with Progress(model, trainer.optimizer, train_rows, settings, runtime).kept(saving) as progress:
            for epoch in range(len(progress.history), settings.epochs):
                model.train()
                batches = data.batches(train_rows.used_in(epoch), settings.batch_size, settings.seed, epoch)
                for indices in progress.remaining(batches):
                    for group in trainer.optimizer.param_groups:
                        group["lr"] = group["peak_lr"] * schedule(progress.step, progress.steps, settings.warmup)
                    runtime.seed_dropout(settings.seed, progress.step)
                    progress.loss_sum += take_step(*runtime.batch(train_rows, indices))
                progress.end_epoch(validate(model, validation_rows, runtime))
                if best_epoch(progress.history) == epoch + 1:
                    progress.best_weights = model.copy_of_trained()
                progress.save()
        model.load_state_dict(progress.best_weights, strict=False)
    return {"best_epoch": best_epoch(progress.history), "history": progress.history}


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


@torch.no_grad()
def validate(model: Classifier, rows: data.Rows, runtime: Runtime) -> dict[str, Any]:
    if not len(rows.labels):
        return {"validation_loss": None, "validation_accuracy": None}
    logits = runtime.map_texts(model.eval(), rows.tokens)  # calls the model on batches of them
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


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.training_parser(__doc__)
    given = parser.given(argv)
    with cli.as_script(parser):
        runtime, out, resume = flags.take_runtime(given), given.pop("out", None), given.pop("resume", False)
        print_report(*train(flags.as_settings(given, out if resume else None), out, runtime, resume))


if __name__ == "__main__":
    main()
