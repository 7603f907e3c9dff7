"""The flags of training, and the way from flags to settings."""

import argparse
from pathlib import Path
from typing import Any

from nflkit.cli import MANY, Parser
from nflkit.errors import UserError
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, METHODS, PRESETS, WAYS, Settings, flag, is_used, make_settings
from nflkit.terminal import log
from nflkit.training.dfr import dfr_settings
from nflkit.training.run_folder import saved_record


def training_parser(description: str | None = None) -> Parser:
    parser = Parser(description)
    add = parser.add_argument_group("the paper's experiment").add_argument
    add(
        "--method",
        choices=METHODS,
        metavar="METHOD",
        help="finetune  train everything\nnfl-f     freeze the encoder\nnfl-co    constrain its outputs\n"
        "nfl-cp    constrain its parameters\nnfl-pt    freeze it and tune prompts\n"
        "dfr       refit a run's head on unbiased rows\njtt, afr  two baselines that are not in the paper",
    )
    add("--data", metavar="NAME|FILE", help="demo (the default) or reviews, both bundled; amazon, jigsaw, sst2; a file")
    add("--unbiased", action="store_true", help="the ideal model: as many rows, nothing planted, the same test groups")
    add("--run", help="dfr: the fine-tuned run; its data settings are the defaults")
    add("--fraction", type=float, metavar="F", help="dfr: the share of the unbiased rows (default: 1)")
    add("--seed", type=int, metavar="N", help="decides samples, splits, order and dropout (default: 0)")
    add_shared(parser)
    _add_beyond_the_paper(parser)
    return parser


def add_shared(parser: Parser) -> None:
    """The flags that compare.py has too."""
    add = parser.add_argument_group("model and rows").add_argument
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained encoder (default: {DEFAULT_MODEL})")
    add(
        "--plant",
        **MANY,
        metavar="WORD=LABEL[:SHARE]",
        help="drop training rows until p(LABEL | WORD) is SHARE, by default 1; or none\n"
        "(default: the paper's words for a named data set, none for a file)",
    )
    add("--test", **MANY, metavar="FILE", help="default: the data's own test rows, else a fifth that is held out")
    add("--validation", **MANY, metavar="FILE", help="the rows that pick the best epoch (default: a tenth)")
    add("--production", **MANY, metavar="FILE", help="texts that the model will meet; those with a label teach it")
    add("--group-column", metavar="NAME", help="rows with the same value stay on one side of every split; or none")
    add("--split-column", metavar="NAME", help="its values say train, validation and test; or none")
    add("--watch", **MANY, metavar="FEATURE", help="test the groups of these words or features, without planting")
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    parser.add_file_flags()

    add = parser.add_argument_group("training (defaults come from the preset)").add_argument
    add("--preset", choices=list(PRESETS), help="practical (default) learns in few steps")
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
    add_cuda_graphs(parser)


def add_cuda_graphs(parser: Parser) -> None:
    explained = "replay each step as a CUDA graph (default: on one GPU, where that is known to work)"
    parser.machine.add_argument("--cuda-graphs", action=argparse.BooleanOptionalAction, help=explained)


def _add_beyond_the_paper(parser: Parser) -> None:
    """The flags of one run alone."""
    add = parser.add_argument_group("cancelling shortcuts").add_argument
    add("--debias", **MANY, metavar="FEATURE", help="cancel these words or features, or with auto the audit's")
    add(
        "--debias-by",
        choices=WAYS,
        help="edit       move the feature to random rows\nsubsample  draw rows so that no group favours a label\n"
        "expert     a product of experts\nreweight   weight the rows as subsample would draw them\n"
        "dro        group DRO\n(default: the first of the first three that suits the feature)",
    )
    add = parser.add_argument_group("run folder").add_argument
    add("--out", metavar="FOLDER", help="default: out/METHOD, or the next free name")
    add("--resume", action="store_true", help="go on from the saved state, with its settings; with none, start afresh")


def take_runtime(given: dict[str, Any]) -> Runtime:
    """The Runtime that these flags ask for. They are taken out of `given`."""
    return Runtime(given.pop("device", "auto"), given.pop("precision", "auto"), given.pop("cuda_graphs", None))


def as_settings(given: dict[str, Any], resumed: str | Path | None = None, method: str | None = None) -> Settings:
    """The settings for these flags. Without --method, the run in the folder `resumed` gives it, or else `method`."""
    saved = saved_record(Path(resumed)).get("settings", {}) if resumed else {}
    given = {name: value for name, value in given.items() if value is not None}
    if not (method := given.pop("method", saved.get("method", method))):
        raise UserError("the following arguments are required: --method")
    if unused := [flag(name) for name in given if not is_used(name, method)]:
        log.warning(f"--method {method} makes no use of {', '.join(unused)}")
    if method == "dfr" and saved:
        return make_settings(method, **{"run": saved.get("run")} | given)
    return dfr_settings(**given) if method == "dfr" and "run" in given else make_settings(method, **given)
