"""Rerun the paper's tables and figures, and write them as Markdown beside the paper's own numbers.

python experiments/reproduce.py                      everything, at the paper's scale: needs a GPU
python experiments/reproduce.py table5 --quick       one table, at a scale for two CPU cores
python experiments/reproduce.py table4 --amazon train.csv test.csv
python experiments/reproduce.py demo news --short $DATA     tables of docs/results.md

Finished runs are skipped, and stopped ones go on.
"""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import answers
import length_control
import paper
import preset_trials
import shortcut_trials
import source_trials
import tables
from ledger import Ledger
from nflkit import cli
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.reports import plots
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, PRESETS
from nflkit.tables.datasets import FileFormat, load_examples
from shorten import shorten
from study import Study

_SCALES: dict[str, dict[str, Any]] = {
    "paper": {"preset": "paper", "seeds": paper.SEEDS, "lambdas": paper.LAMBDAS},
    "short": {"preset": "practical", "seeds": paper.SEEDS, "lambdas": [1.0, 100.0, 15_000.0]},
    "quick": {"preset": "practical", "seeds": [0], "lambdas": [1.0, 100.0, 15_000.0], "limit": 2000, "max_length": 64},
}
_SETTINGS = ("preset", "model", "limit", "max_length", "epochs", "prompt_epochs", "batch_size", "lr")
_SYSTEMS = [*paper.SYSTEMS, "jtt", "afr", "named"]
_SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_OF_THE_PAPER = [tables.table2, tables.table3, tables.table4, tables.table5, tables.table6, tables.table7]
_OF_THE_PAPER += [tables.figure1, tables.figure3, tables.figure4, tables.figure5, tables.ranks, tables.debias]
_OF_THE_PAPER += [tables.pictures]
_TRIALS = [preset_trials.demo, preset_trials.yardstick, preset_trials.candidates, preset_trials.sizes]
_TRIALS += [shortcut_trials.audits, shortcut_trials.news, shortcut_trials.emotions]
_TRIALS += [shortcut_trials.harm, shortcut_trials.reliance, length_control.lengths]
_TRIALS += [source_trials.sources, source_trials.defaults, source_trials.topics, source_trials.aside]
_TRIALS += [preset_trials.small_candidates, answers.answers, answers.tuned_answers, answers.ways]
_ITEMS: dict[str, Callable[[Study], str]] = {function.__name__: function for function in _OF_THE_PAPER + _TRIALS}
_log = logging.getLogger("nfl")


def _parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    parser.add_argument("items", nargs="*", metavar="ITEM", help=f"{', '.join(_ITEMS)}\n(default: all)")
    parser.add_argument("--out", type=Path, help="for runs and tables (default: out/paper, short or quick)")
    parser.add_argument("--ledger", type=Path, metavar="FILE", help="of measured figures (default: OUT/ledger.jsonl)")
    add = parser.add_argument_group("data").add_argument
    for name in paper.DATA_SETS:
        add(f"--{name}", nargs=2, metavar=("TRAIN", "TEST"), help="local files in place of the download")
    add("--data", nargs="+", choices=list(paper.DATA_SETS), help="default: those given as files, else all")
    add = parser.add_argument_group("scale (default: the paper's)").add_argument
    add("--quick", action="store_true", help="the practical preset, one seed, three λ, 2,000 rows of 64 tokens")
    add("--short", type=Path, metavar="DATA", help="the practical preset, on short rows of docs/results.md's files")
    add("--systems", nargs="+", choices=_SYSTEMS, metavar="NAME", help="only these systems of a table")
    add("--small-model", default=_SMALL_MODEL, metavar="MODEL", help="the encoder of the trials beyond the paper")
    add("--preset", choices=list(PRESETS))
    add("--seeds", nargs="+", type=int, metavar="N")
    add("--lambdas", nargs="+", type=float, metavar="X", help="of Figure 5")
    add("--encoders", nargs="+", default=paper.ENCODERS, metavar="MODEL", help="of Figure 3")
    add("--model", default=DEFAULT_MODEL, help="the encoder of everything else")
    for name in ("--limit", "--max-length", "--epochs"):
        add(name, type=int, metavar="N", help="as in train.py, for every run")
    add("--prompt-epochs", type=int, metavar="N", help="the epochs of NFL-PT alone, which takes the longest")
    add("--batch-size", type=int, metavar="N", help="as in train.py, but NFL-F and NFL-PT keep their own")
    add("--lr", type=float, metavar="X", help="the same; Table 5 then also has fine-tuning at the preset's rate")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="as in train.py")
    return parser


def _short_files(shelf: Path, name: str, out: Path) -> list[str]:
    """A training and a test file of about 2,000 short rows, cut from the larger ones if need be."""
    if name == "amazon":
        return [str(shelf / f"amazon_short_{part}.csv") for part in ("train", "test")]
    train, test = out / f"{name}_part_train.csv", shelf / f"{name}_test.csv"
    word = "people" if name == "jigsaw" else "spielberg"
    if not train.exists():
        shorten(str(shelf / f"{name}_train.csv"), train, word, 2200, keep_long=False)
    if name == "jigsaw":
        test = out / "jigsaw_part_test.csv"
        if not test.exists():
            shorten(str(shelf / "jigsaw_test.csv"), test, word, 1200, keep_long=True)
    return [str(train), str(test)]


def _study(args: argparse.Namespace) -> Study:
    scale = "quick" if args.quick else "short" if args.short else "paper"
    options = _SCALES[scale] | {name: value for name, value in vars(args).items() if value is not None}
    out, runtime = args.out or Path("out") / scale, Runtime(args.device, args.precision, args.cuda_graphs)
    names = args.data or [name for name in paper.DATA_SETS if name in options] or paper.DATA_SETS
    files = {name: options.get(name) or (args.short and _short_files(args.short, name, out)) for name in names}
    return Study(
        out=out,
        runtime=runtime,
        ledger=Ledger(args.ledger or out / "ledger.jsonl", str(runtime)),
        files=files,
        shelf=args.short,
        seeds=options["seeds"],
        lambdas=options["lambdas"],
        encoders=args.encoders,
        systems=args.systems,
        settings={name: options[name] for name in _SETTINGS if name in options},
        small_model=args.small_model,
    )


def _checked_items(asked: list[str], study: Study) -> list[str]:
    """The items to make. A mistake should not wait for hours of training."""
    offered = _ITEMS if study.shelf else [function.__name__ for function in _OF_THE_PAPER]
    possible = [item for item in offered if "amazon" in study.files or not item.startswith("figure")]
    items = asked or [item for item in possible if item not in ("ranks", "pictures")]  # other tables hold these
    if not study.shelf:
        possible.append("demo")  # its corpus is bundled, but it is made only when asked for
    if wrong := [item for item in items if item not in possible]:
        needs = "figures need Amazon's data, and the other tables need --short"
        raise UserError(f"cannot make {wrong[0]}: choose from {', '.join(possible)}; {needs}")
    if any(item.startswith("figure") for item in items):
        plots.check_target(study.out / "figure.png")
    for pair in filter(None, study.files.values()):
        for file in pair:
            if len(load_examples(file, FileFormat(), 0).labels) != 2:
                raise UserError(f"{file} has more than two labels: the paper's tasks are binary")
    return items


def _note(study: Study, item: str) -> str:
    """How the table that was just made was measured. The trials choose their own files and encoders."""
    machines = "; ".join(sorted(study.ledger.machines_used)) or study.runtime
    note = f"Seeds: {', '.join(map(str, study.seeds))}. On {machines}."
    if _ITEMS[item] in _OF_THE_PAPER:
        files = (" and ".join(Path(f).name for f in pair) if pair else name for name, pair in study.files.items())
        scale = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in study.settings.items())
        note = f"Data: {'; '.join(files)}. Settings: {scale}. {note}"
    return note + (" Figures are means ± standard deviations over the seeds." if len(study.seeds) > 1 else "")


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        study, sections = _study(args), []
        for item in _checked_items(args.items, study):
            study.ledger.machines_used.clear()
            section = f"## {_ITEMS[item].__doc__}\n\n{_ITEMS[item](study)}"
            print(section + "\n")
            sections.append(f"{section}\n\n{_note(study, item)}")
            for name, parts in ((item, sections[-1:]), ("report", ["# NFL, rerun", *sections])):
                with atomic(study.out / f"{name}.md") as path:
                    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        _log.info(f"wrote {study.out / 'report.md'}")


if __name__ == "__main__":
    main()
