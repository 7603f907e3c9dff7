"""Train a text classifier that ignores spurious words, and measure whether it does.

python train.py --method nfl-pt
python train.py --method nfl-cp --data tickets.csv --debias auto
"""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

import cli
import data
import dfr
import runs
import shortcuts
from checkpoint import Pretrained, open_model
from errors import UserError, import_extra
from loop import Rows, best_epoch, fit
from metrics import measure
from nfl import FROZEN_ENCODER, Classifier
from runtime import Runtime
from settings import DEFAULT_MODEL, METHODS, PRESETS, UNUSED, Settings, flag, make_settings
from sources import DEFAULT_PLANTS, Dataset, FileFormat, label_key, load_dataset, parse_plants

_log = logging.getLogger("nfl")


def train(
    settings: Settings, out: str | Path | None = None, runtime: Runtime | None = None, resume: bool = False
) -> tuple[Path, dict[str, Any]]:
    """Train and test one model. Returns its run folder and its metrics."""
    runtime = runtime or Runtime()
    with runtime.distributed(), ExitStack() as cleanup:
        folder = runtime.on_first(lambda: cleanup.enter_context(runs.claim_folder(out, settings, resume)))
        return folder, _train(settings, folder, runtime)


def dfr_settings(run: str | Path, **given: Any) -> Settings:
    """Settings for DFR on a run. Unless other data are given, it takes the run's own, planted words included."""
    source = runs.open_run(run).settings
    if Path(given.get("data", source.data)).resolve() == Path(source.data).resolve():
        if source.data not in DEFAULT_PLANTS and not Path(source.data).exists():
            raise UserError(f"{run} was trained on {source.data}, which is not here: give --data, --test and --plant")
        inherited = ("data", "test", "text_column", "label_column", "encoding", "plant", "watch", "limit", "seed")
        given = {name: getattr(source, name) for name in inherited} | given
    return make_settings("dfr", **given | {"run": str(run), "model": source.model})


def _train(s: Settings, folder: Path, runtime: Runtime) -> dict[str, Any]:
    source = _dfr_source(s) if s.method == "dfr" else None
    split_seed = source.settings.seed if source else s.seed  # DFR must not test on what its encoder learnt from
    dataset = load_dataset(s.data, s.test, FileFormat(s.text_column, s.label_column, s.encoding), split_seed)
    s = replace(s, plant=DEFAULT_PLANTS.get(s.data, ()) if s.plant is None else s.plant)
    plants = parse_plants(s.plant or (), dataset.labels)
    rows, test = _choose_rows(dataset, plants, s)
    # Validation is cut from the same rows: a biased run must not pick its epoch by unbiased ones.
    training, validation = (rows, []) if source else data.split(rows, 0.1, s.seed, "validation")
    if source and list(map(label_key, source.labels)) != list(map(label_key, dataset.labels)):
        raise UserError(f"{s.run} has the labels {source.labels}, but the data {dataset.labels}: give it its own data")
    if source and source.data_hash != dataset.digest():
        _log.warning(f"these are not the training and test rows of {s.run}: make sure that it never saw the test rows")
    labels = source.labels if source else dataset.labels

    base = source.base if source else open_model(s.model)
    s = replace(s, max_length=source.max_length if source else s.max_length or min(512, base.config.max_length))
    if (max_length := s.max_length or 0) > base.config.max_length:
        raise UserError(
            f"--max-length {max_length} is more than {s.model} takes: give {base.config.max_length} or less"
        )
    record = runs.describe(s, base, labels, dataset.digest(), source)
    if (done := runtime.on_first(lambda: runs.finished_metrics(folder, record))) is not None:
        _log.info(f"{folder} is already finished")
        return done
    state = runtime.on_first(lambda: runs.load_state(folder, record))

    words = shortcuts.count_words(rows)
    cancelled = _words_to_cancel(s.debias, rows, words, base)
    offsets = shortcuts.cancelling_offsets(cancelled, training, validation, len(labels))
    tokens, truncated = data.tokenize(base.tokenizer, [e.text for e in training + validation + test], max_length)
    targets = torch.tensor([e.label for e in training + validation])
    n, m = len(training), len(targets)
    _log.info(f"{s.method} on {runtime}: {n:,} training, {m - n:,} validation and {len(test):,} test rows")
    if truncated:
        _log.warning(f"{truncated:,} texts were truncated to {max_length} tokens")

    torch.manual_seed(s.seed)
    encoder = source.classifier().encoder if source else base.encoder(s.dropout)
    model = runtime.place(Classifier(encoder, len(labels), s.method, s.prompts, s.head, s.prompt_dropout))
    extra: dict[str, Any] = {"cancelled": cancelled}
    if isinstance(model.head, nn.Linear):
        features = runtime.map_texts(model.eval().features, tokens[:n], "encoding")
        extra |= {"dfr_c": dfr.fit_head(model.head, features, targets, offsets, s.seed), "history": []}
    else:
        history = fit(
            model,
            Rows(tokens[:n], targets[:n], offsets[:n]),
            Rows(tokens[n:m], targets[n:], offsets[n:]),
            s,
            runtime,
            state,
            save=lambda state: runtime.on_first(lambda: runs.save_state(folder, record, *state)),
        )
        extra |= {"best_epoch": best_epoch(history), "history": history}

    predictions = runtime.map_texts(model.eval(), tokens[m:], "testing").argmax(1).tolist()
    if len(set(predictions)) == 1 and len(test) > 1:
        _log.warning(f"the model predicts only one class, {labels[predictions[0]]!r}: give it more rows or --epochs")
    metrics = measure(test, predictions, labels, plants, s.watch, s.seed) | extra
    runtime.on_first(lambda: runs.save_run(folder, record, base, model, words, metrics))
    return metrics


def _choose_rows(
    dataset: Dataset, plants: list[data.Plant], s: Settings
) -> tuple[list[data.Example], list[data.Example]]:
    """The rows to learn from, D_biased or D_unbiased (section 3.2), and the test rows, which stay unfiltered."""
    pool, test = dataset.train, dataset.test
    if s.limit:
        pool, test = data.sample(pool, s.limit, s.seed, "limit"), data.sample(test, s.limit, s.seed, "limit test")
    rows = data.plant(pool, plants, s.seed)
    if plants:
        _log.info(f"planting {' '.join(s.plant or ())} keeps {len(rows):,} of {len(pool):,} rows")
    if s.unbiased or s.method == "dfr":
        rows = data.sample(pool, len(rows), s.seed, "unbiased")
        rows = data.sample(rows, round(s.fraction * len(rows)), s.seed, "fraction")
    present = {e.label for e in rows}
    if absent := [label for i, label in enumerate(dataset.labels) if i not in present]:
        message = f"no training row has the label {absent[0]!r} after --limit, --plant and --fraction"
        if len(present) < 2 or s.method == "dfr":
            raise UserError(f"{message}: keep more rows")
        _log.warning(message)
    for word in [*(p.word for p in plants), *s.watch]:
        if not any(data.holds(word, test)):
            _log.warning(f"no test row holds {word!r}, so it has no group")
    return rows, test


def _dfr_source(s: Settings) -> runs.Run:
    import_extra("sklearn", "paper")
    run = runs.open_run(s.run or "")
    if run.settings.method in FROZEN_ENCODER:
        raise UserError(f"{s.run} is an {run.settings.method} run, with an untrained encoder: give DFR a finetune run")
    return run


def _words_to_cancel(
    debias: Sequence[str], rows: list[data.Example], words: shortcuts.WordCounts, base: Pretrained
) -> list[str]:
    if not debias:
        return []
    chosen = shortcuts.worth_cancelling(shortcuts.audit(words, base)) if debias[0] == "auto" else list(debias)
    for word in chosen:
        if not any(data.holds(word, rows)):
            raise UserError(f"--debias: {word!r} never occurs in the training rows: choose a word that does")
    _log.info(f"cancelling: {', '.join(chosen)}" if chosen else "no word is suspect enough, so nothing is cancelled")
    return chosen


def _report(folder: Path, metrics: dict[str, Any], method: str) -> str:
    names = ("accuracy", "biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy")
    parts = [cli.table([(n.replace("_", " "), f"{metrics[n]:6.1%}") for n in names if metrics[n] is not None])]
    if groups := metrics["groups"]:
        few = "(under 30 rows)"
        rows = [(g["word"], g["label"], g["count"], f"{g['accuracy']:6.1%}", few * (g["count"] < 30)) for g in groups]
        parts.append(cli.table([("word", "label", "rows", "accuracy", ""), *rows]))
    if metrics["cancelled"]:
        parts.append(cli.printable(f"cancelled: {', '.join(metrics['cancelled'])}"))
    if method in FROZEN_ENCODER:  # no word has moved
        script, arguments = "predict", ["Not the best movie, but I enjoyed it." if groups else "Your text here"]
    elif groups:
        script, arguments = "neighbors", ["--token", *dict.fromkeys(g["word"] for g in groups)]
    else:
        script, arguments = "neighbors", ["--detect"]
    following = f"{cli.command(script)} {shlex.join(['--run', str(folder), *arguments])}"
    return "\n\n".join([*parts, f"saved in {cli.printable(str(folder))}; try next:\n  {cli.printable(following)}"])


def _parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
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
    add("--model", metavar="NAME|FOLDER", help=f"a RoBERTa, XLM-R, BERT or DeBERTaV3 (default: {DEFAULT_MODEL})")
    add("--debias", nargs="+", metavar="WORD", help="cancel these words in training, or with auto the suspect ones")
    add("--run", help="dfr: the fine-tuned run; its data settings are the defaults")
    add("--fraction", type=float, metavar="F", help="dfr: the share of the unbiased rows (default: 1)")

    add = parser.add_argument_group("data").add_argument
    add("--data", metavar="NAME|FILE", help="reviews (bundled, the default), amazon, jigsaw, sst2, or a file")
    add("--test", metavar="FILE", help="default: the data set's own, else a seeded 20%% of --data")
    add(
        "--plant",
        nargs="+",
        metavar="WORD=LABEL[:SHARE]",
        help="drop training rows until p(LABEL | WORD) is SHARE, by default 1; or none\n"
        "(default: the paper's words for a named data set, none for a file)",
    )
    add("--unbiased", action="store_true", help="the ideal model: as many rows, nothing planted, the same test groups")
    add("--watch", nargs="+", metavar="WORD", help="report these words' groups without planting them")
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    parser.add_file_flags()

    add = parser.add_argument_group("training (defaults come from the preset)").add_argument
    add("--preset", choices=list(PRESETS), default="practical", help="practical (default) learns in few steps")
    add("--epochs", type=int, metavar="N", help="passes over the training rows; the best is kept")
    add("--batch-size", type=int, metavar="N", help="texts in a step, over all processes")
    add("--lambda", type=float, dest="lam", metavar="X", help="the weight of the NFL-CO or NFL-CP penalty")
    add("--prompts", type=int, metavar="N", help="NFL-PT's keys and values in each layer")
    add("--max-length", type=int, metavar="N", help="tokens kept of each text (default: 512)")
    add("--dropout", type=float, metavar="P", help="in the encoder and the head")
    add("--lr", type=float, metavar="X", help="the learning rate of the encoder or the prompts")
    add("--head-lr", type=float, metavar="X", help="that of the head")
    add("--bias-lr", type=float, metavar="X", help="that of the encoder's biases and LayerNorms")
    add("--warmup", type=float, metavar="F", help="the share of the steps in which the rates rise")
    add("--seed", type=int, metavar="N", help="decides samples, splits, order and dropout (default: 0)")

    add = parser.add_argument_group("run folder").add_argument
    add("--out", metavar="FOLDER", help="default: out/METHOD, or the next free name")
    add("--resume", action="store_true", help="go on from the saved state; with none, start afresh")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="replay each step as a CUDA graph (untried)")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    flags = {name: value for name, value in vars(parser.parse_args(argv)).items() if value is not None}
    with cli.reporting(parser):
        runtime = Runtime(flags.pop("device"), flags.pop("precision"), flags.pop("cuda_graphs"))
        out, resume = flags.pop("out", None), flags.pop("resume")
        if unused := [flag(name) for name in UNUSED[flags["method"]] if name in flags]:
            _log.warning(f"--method {flags['method']} makes no use of {', '.join(unused)}")
        method = flags.pop("method")
        settings = dfr_settings(**flags) if method == "dfr" and "run" in flags else make_settings(method, **flags)
        folder, metrics = train(settings, out, runtime, resume)
        if _log.isEnabledFor(logging.INFO):  # under torchrun, in the first process only
            print(_report(folder, metrics, method))


if __name__ == "__main__":
    main()
