"""Rerun the paper's tables and figures, and write them as Markdown beside the paper's own numbers.

python experiments/reproduce.py                      everything, at the paper's scale: needs a GPU
python experiments/reproduce.py table5 --quick       one table, at a scale for two CPU cores
python experiments/reproduce.py table4 --amazon train.csv test.csv

Finished runs are skipped, and stopped ones go on.
"""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import paper
from nflkit import cli, plots, shortcuts, terminal
from nflkit.checkpoint import open_model
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.neighbors import Analysis, detect
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, PRESETS, Settings, make_settings
from nflkit.sources import FileFormat, load_examples
from nflkit.train import train

_QUICK = {"preset": "practical", "seeds": [0], "lambdas": [1.0, 100.0, 15_000.0], "limit": 2000, "max_length": 64}
_FULL = {"preset": "paper", "seeds": paper.SEEDS, "lambdas": paper.LAMBDAS}
_SETTINGS = ("preset", "model", "limit", "max_length", "epochs", "prompt_epochs")
_log = logging.getLogger("nfl")


@dataclass
class _Study:
    """Trains each run when a table first asks for it."""

    out: Path
    runtime: Runtime
    files: dict[str, list[str] | None]  # each data set's training and test file, or None to download it
    seeds: Sequence[int]
    lambdas: Sequence[float]
    encoders: Sequence[str]
    settings: dict[str, Any]
    done: set[Path] = field(default_factory=set)

    @property
    def planted(self) -> list[str]:
        return [name for name in self.files if name in paper.PLANTED]

    def folder(self, data: str, system: str, seed: int, **changes: Any) -> Path:
        """`changes` may hold another `model` or `lam`."""
        given: dict[str, Any] = self.settings | paper.SYSTEMS[system][1] | {"seed": seed}
        if (epochs := given.pop("prompt_epochs", None)) is not None and system == "nfl-pt":
            given["epochs"] = epochs
        usual = PRESETS[given["preset"]].get(system, {}).get("lam", Settings.lam)
        name = system
        if changes.get("model", given["model"]) != given["model"]:
            name += "-" + Path(changes["model"]).name
        if changes.get("lam", usual) != usual:
            name += f"-lambda-{changes['lam']:g}"
        folder = self.out / data / name / f"seed-{seed}"
        if folder in self.done:
            return folder

        given |= changes | {"data": data, "watch": paper.NATURAL[data] if "plant" in given else ()}
        if files := self.files[data]:
            labels = load_examples(files[0], FileFormat(), seed).labels
            given |= {"data": files[0], "test": files[1]}
            given.setdefault("plant", [f"{w}={labels[label]}" for w, label in paper.PLANTED.get(data, {}).items()])
        if given["method"] == "dfr":
            given["run"] = str(self.folder(data, "finetune", seed))
        _log.info(f"== {folder}")
        train(make_settings(**given), folder, self.runtime, resume=True)
        self.done.add(folder)
        return folder

    def run(self, data: str, system: str, seed: int | None = None) -> Run:
        return open_run(self.folder(data, system, self.seeds[0] if seed is None else seed))

    def metrics(self, data: str, system: str, **changes: Any) -> list[dict[str, Any]]:
        """One for each seed."""
        folders = [self.folder(data, system, seed, **changes) for seed in self.seeds]
        return [json.loads((folder / "metrics.json").read_text()) for folder in folders]

    def accuracies(self, system: str, **changes: Any) -> dict[str, float]:
        """Amazon's, as means over the seeds."""
        metrics = self.metrics("amazon", system, **changes)
        if any(m["robust_accuracy"] is None for m in metrics):
            raise UserError("no Amazon test row holds a planted word: give more rows")
        return {key: fmean(m[key] for m in metrics) for key in ("biased_accuracy", "robust_accuracy")}

    def analysis(self, data: str, system: str, words: Sequence[str], seed: int | None = None) -> Analysis:
        reference = None if system == "natural" else self.run(data, "ideal", seed)
        return Analysis(words, self.run(data, system, seed), self.runtime, reference=reference)


def _markdown(rows: Iterable[Sequence[object]]) -> str:
    lines = [[re.sub(r"([\\|*_`<>\[\]$&~])", r"\\\1", terminal.printable(str(cell))) for cell in row] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def _spread(values: Iterable[float | None], scale: float = 100, digits: int = 1) -> str:
    """The mean over seeds and, with several, the standard deviation."""
    known = [scale * value for value in values if value is not None]
    if not known:
        return "no rows"
    return f"{fmean(known):.{digits}f}" + (f" ± {stdev(known):.{digits}f}" if len(known) > 1 else "")


def _accuracy_cells(metrics: list[dict[str, Any]]) -> list[str]:
    keys = ("biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy")
    return [_spread(m[key] for m in metrics) for key in keys]


def _neighbor_rows(study: _Study, data: str, system: str, words: Sequence[str]) -> list[list[str]]:
    analysis = study.analysis(data, system, words)
    reports = [analysis.report(q, most=9) for q in range(len(words))]
    return [
        [f"{r['token']} ({paper.DATA_SETS[data]})"]
        + [", ".join(terminal.entry(n["token"]) for n in r[when]) for when in ("before", "after")]
        + [f"{r['spurious_score']:.1f}"]
        for r in reports
    ]


def _table2(study: _Study) -> str:
    """Table 2: the planted words' neighbors, before and after fine-tuning"""
    rows = [row for data in study.planted for row in _neighbor_rows(study, data, "finetune", [*paper.PLANTED[data]])]
    return _markdown([["word", "before", "after", "spurious score"], *rows])


def _scores(study: _Study, systems: Sequence[str]) -> str:
    rows = [["system", "word", "spurious score", "shift", "paper's shift"]]
    for system in systems:
        for data in study.planted:
            analyses = (study.analysis(data, system, paper.SCORED[data], seed) for seed in study.seeds)
            figures = [(a.scores.tolist(), a.shifts.tolist()) for a in analyses]
            for q, word in enumerate(paper.SCORED[data]):
                ours = [_spread((seed[kind][q] for seed in figures), 1, 2) for kind in (0, 1)]
                rows.append([paper.SYSTEMS[system][0], word, *ours, str(paper.TABLE_4[system].get(word, ""))])
    return _markdown(rows)


def _table3(study: _Study) -> str:
    """Table 3: spurious scores after training on biased and on unbiased rows"""
    return _scores(study, ["finetune", "ideal"])


def _table4(study: _Study) -> str:
    """Table 4: spurious scores with NFL"""
    return _scores(study, list(paper.TABLE_4))


def _table5(study: _Study) -> str:
    """Table 5: accuracy, in percent"""
    rows = [["data", "system", "biased", "robust", "gap", "worst group", "paper's biased / robust"]]
    for data in study.planted:
        for system, theirs in paper.TABLE_5.items():
            ours = _accuracy_cells(study.metrics(data, system))
            rows.append([paper.DATA_SETS[data], paper.SYSTEMS[system][0], *ours, "{} / {}".format(*theirs[data])])
    return _markdown(rows)


def _table6(study: _Study) -> str:
    """Table 6: natural shortcuts, with nothing planted"""
    rows, groups = [], [["word", "label", "test rows", "accuracy"]]
    for data in (data for data in study.files if paper.NATURAL[data]):
        rows += _neighbor_rows(study, data, "natural", paper.NATURAL[data])
        found: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for group in (g for metrics in study.metrics(data, "natural") for g in metrics["groups"]):
            found.setdefault((group["word"], group["label"]), []).append(group)
        for key, seeds in found.items():
            groups.append([*key, _spread((g["count"] for g in seeds), 1, 0), _spread(g["accuracy"] for g in seeds)])
    return _markdown([["word", "before", "after", "spurious score"], *rows]) + "\n\n" + _markdown(groups)


def _ranks(study: _Study) -> str:
    """The rank of each planted word, by the paper's detector and by the audit"""
    rows = [["word", "detector's rank, by seed", "audit's rank, by seed"]]
    for data in study.planted:
        runs = [study.run(data, "finetune", seed) for seed in study.seeds]
        detected = [[s["word"] for s in detect(run, study.runtime)] for run in runs]
        audited = [[s.word for s in shortcuts.audit(run.words(), run.base)] for run in runs]
        for word in paper.PLANTED[data]:
            cells = [
                ", ".join(f"{r.index(word) + 1} of {len(r):,}" if word in r else "too rare" for r in rankings)
                for rankings in (detected, audited)
            ]
            rows.append([word, *cells])
    return _markdown(rows)


def _table7(study: _Study) -> str:
    """Table 7: detection. The paper's precision needs human judges, so here are the words to judge"""
    rows = [["data", "top 50, with nothing planted", "paper's precision at 10 / 20 / 50"]]
    for data in study.files:
        top = ", ".join(s["word"] for s in detect(study.run(data, "natural"), study.runtime)[:50])
        rows.append([paper.DATA_SETS[data], top, " / ".join(f"{p:.2f}" for p in paper.TABLE_7[data])])
    return f"{_ranks(study)}\n\n{_markdown(rows)}"


def _debias(study: _Study) -> str:
    """Beyond the paper: cancelling the audit's words"""
    rows = [["data", "system", "biased", "robust", "gap", "worst group", "cancelled, by seed"]]
    for data in study.planted:
        for system in ("debias", "ideal", "natural-debias", "natural"):
            metrics = study.metrics(data, system)
            cancelled = "; ".join(" ".join(m["cancelled"]) or "nothing" for m in metrics)
            rows.append([paper.DATA_SETS[data], paper.SYSTEMS[system][0], *_accuracy_cells(metrics), cancelled])
    return _markdown(rows)


def _picture(study: _Study, system: str) -> str:
    analysis = study.analysis("amazon", system, [*paper.PLANTED["amazon"]])
    plots.neighborhoods(analysis, study.out / f"neighbors-{system}.png")
    return f"![{paper.SYSTEMS[system][0]}](neighbors-{system}.png)"


def _figure1(study: _Study) -> str:
    """Figure 1: t-SNE before and after fine-tuning"""
    return _picture(study, "finetune")


def _figure3(study: _Study) -> str:
    """Figure 3: accuracy by encoder"""
    results, notes = {}, ""
    for encoder in study.encoders:
        try:
            open_model(encoder)
        except UserError as error:  # one encoder out of reach should not cost the others
            notes += f"\n\nLeft out: {error}."
            continue
        systems = ("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt")
        results[Path(encoder).name] = {paper.SYSTEMS[s][0]: study.accuracies(s, model=encoder) for s in systems}
    if not results:
        raise UserError("none of --encoders can be loaded: check their names and the network")
    plots.by_encoder(results, study.out / "encoders.png")
    return "![accuracy by encoder](encoders.png)" + notes


def _figure4(study: _Study) -> str:
    """Figure 4: t-SNE before and after NFL-CO, then NFL-CP"""
    return f"{_picture(study, 'nfl-co')}\n\n{_picture(study, 'nfl-cp')}"


def _figure5(study: _Study) -> str:
    """Figure 5: accuracy by λ"""
    results = {
        paper.SYSTEMS[system][0]: {lam: study.accuracies(system, lam=lam) for lam in sorted(study.lambdas)}
        for system in ("nfl-cp", "nfl-co")
    }
    plots.by_lambda(results, study.out / "lambdas.png")
    return "![accuracy by λ](lambdas.png)"


_ITEMS: dict[str, Callable[[_Study], str]] = {
    function.__name__[1:]: function
    for function in (_table2, _table3, _table4, _table5, _table6, _table7, _figure1, _figure3, _figure4, _figure5)
    + (_ranks, _debias)
}


def _parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    parser.add_argument("items", nargs="*", metavar="ITEM", help=f"{', '.join(_ITEMS)}\n(default: all)")
    parser.add_argument("--out", type=Path, help="for runs, pictures and Markdown (default: out/paper or out/quick)")
    add = parser.add_argument_group("data").add_argument
    for name in paper.DATA_SETS:
        add(f"--{name}", nargs=2, metavar=("TRAIN", "TEST"), help="local files in place of the download")
    add("--data", nargs="+", choices=list(paper.DATA_SETS), help="default: those given as files, else all")
    add = parser.add_argument_group("scale (default: the paper's)").add_argument
    add("--quick", action="store_true", help="the practical preset, one seed, three λ, 2,000 rows of 64 tokens")
    add("--preset", choices=list(PRESETS))
    add("--seeds", nargs="+", type=int, metavar="N")
    add("--lambdas", nargs="+", type=float, metavar="X", help="of Figure 5")
    add("--encoders", nargs="+", default=paper.ENCODERS, metavar="MODEL", help="of Figure 3")
    add("--model", default=DEFAULT_MODEL, help="the encoder of everything else")
    for name in ("--limit", "--max-length", "--epochs"):
        add(name, type=int, metavar="N", help="as in train.py, for every run")
    add("--prompt-epochs", type=int, metavar="N", help="the epochs of NFL-PT alone, which takes the longest")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="as in train.py")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        given = {name: value for name, value in vars(args).items() if value is not None}
        o: dict[str, Any] = {**(_QUICK if args.quick else _FULL), **given}
        names = args.data or [name for name in paper.DATA_SETS if name in o] or paper.DATA_SETS
        settings = {name: o[name] for name in _SETTINGS if name in o}
        out = args.out or Path("out/quick" if args.quick else "out/paper")
        files, runtime = {name: o.get(name) for name in names}, Runtime(args.device, args.precision, args.cuda_graphs)
        study = _Study(out, runtime, files, o["seeds"], o["lambdas"], args.encoders, settings)

        possible = [item for item in _ITEMS if "amazon" in files or not item.startswith("figure")]
        items = args.items or [item for item in possible if item != "ranks"]  # Table 7 holds the ranks
        if wrong := [item for item in items if item not in possible]:
            raise UserError(f"cannot make {wrong[0]}: choose from {', '.join(possible)}; figures need Amazon's data")
        if any(item.startswith("figure") for item in items):
            plots.check_target(out / "figure.png")
        for pair in filter(None, files.values()):  # a wrong path should not wait for hours of training
            for file in pair:
                if len(load_examples(file, FileFormat(), 0).labels) != 2:
                    raise UserError(f"{file} has more than two labels: the paper's tasks are binary")

        sources = "; ".join(" and ".join(Path(f).name for f in pair) if pair else name for name, pair in files.items())
        scale = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in settings.items())
        note = f"Data: {sources}. Settings: {scale}, seeds {', '.join(map(str, study.seeds))}. On {runtime}."
        note += " Figures are means ± standard deviations over the seeds." * (len(study.seeds) > 1)
        report = [f"# NFL, rerun\n\n{note}"]
        for item in items:
            report.append(f"## {_ITEMS[item].__doc__}\n\n{_ITEMS[item](study)}")
            print(report[-1] + "\n")
            for name, parts in ((item, [report[-1], note]), ("report", report)):
                with atomic(out / f"{name}.md") as path:
                    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        _log.info(f"wrote {out / 'report.md'}")


if __name__ == "__main__":
    main()
