"""The paper's tables and figures, as Markdown beside the paper's own numbers. A docstring is its table's title."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import paper
from cells import ACCURACIES, accuracy_cells, markdown, robust_by_seed, spread
from nflkit import data as examples
from nflkit import terminal
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of
from nflkit.neighbors import detect
from nflkit.reports import plots
from nflkit.runs import Run
from nflkit.shortcuts import data_audit
from nflkit.tables.datasets import FileFormat, load_examples, parse_plants
from study import Study


def _neighbor_rows(study: Study, data: str, system: str, words: Sequence[str]) -> list[list[str]]:
    analysis = study.analysis(data, system, words)
    reports = [analysis.report(q, most=9) for q in range(len(words))]
    return [
        [f"{r['token']} ({paper.DATA_SETS[data]})"]
        + [", ".join(terminal.entry(n["token"]) for n in r[when]) for when in ("before", "after")]
        + [f"{r['spurious_score']:.1f}"]
        for r in reports
    ]


def table2(study: Study) -> str:
    """Table 2: the planted words' neighbors, before and after fine-tuning"""
    rows = [row for data in study.planted for row in _neighbor_rows(study, data, "finetune", [*paper.PLANTED[data]])]
    return markdown([["word", "before", "after", "spurious score"], *rows])


def _measure_scores(study: Study, data: str, system: str, seed: int) -> dict[str, list[float]]:
    analysis = study.analysis(data, system, paper.SCORED[data], seed)
    return {"score": analysis.scores.tolist(), "shift": analysis.shifts.tolist()}


def _scores(study: Study, systems: Sequence[str]) -> str:
    rows = [["system", "word", "spurious score", "shift", "shift, by seed", "paper's shift"]]
    for system in study.among(systems):
        for data in study.planted:
            what = f"spurious scores of {' '.join(paper.SCORED[data])}"
            figures = [
                study.remember(data, system, seed, what, partial(_measure_scores, study, data, system, seed))
                for seed in study.seeds
            ]
            for q, word in enumerate(paper.SCORED[data]):
                ours = [spread((seed[kind][q] for seed in figures), scale=1) for kind in ("score", "shift")]
                ours.append(", ".join(f"{seed['shift'][q]:.1f}" for seed in figures))
                rows.append([paper.SYSTEMS[system][0], word, *ours, str(paper.TABLE_4[system].get(word, ""))])
    return markdown(rows)


def table3(study: Study) -> str:
    """Table 3: spurious scores after training on biased and on unbiased rows"""
    return _scores(study, ["finetune", "ideal"])


def table4(study: Study) -> str:
    """Table 4: spurious scores with NFL"""
    return _scores(study, list(paper.TABLE_4))


def table5(study: Study) -> str:
    """Table 5: accuracy, in percent"""
    rows = [["data", "system", *ACCURACIES, "robust, by seed", "paper's biased / robust"]]
    # Where the settings are not the authors', fine-tuning has a second row.
    second_baseline = [] if study.settings["preset"] == "paper" else ["recipe"]
    if "lr" in study.settings:
        second_baseline = ["default-rate"]
    for data in study.planted:
        for system in study.among([*second_baseline, *paper.TABLE_5]):
            metrics = study.metrics(data, system)
            ours = [*accuracy_cells(metrics), robust_by_seed(metrics)]
            theirs = paper.TABLE_5.get(system, paper.TABLE_5["finetune"])
            rows.append([paper.DATA_SETS[data], paper.SYSTEMS[system][0], *ours, "{} / {}".format(*theirs[data])])
    return markdown(rows)


def table6(study: Study) -> str:
    """Table 6: natural shortcuts, with nothing planted"""
    rows, groups = [], [["word", "label", "test rows", "accuracy"]]
    for data in (data for data in study.files if paper.NATURAL[data]):
        rows += _neighbor_rows(study, data, "natural", paper.NATURAL[data])
        found: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for group in (g for metrics in study.metrics(data, "natural") for g in metrics["groups"]):
            found.setdefault((group["word"], group["label"]), []).append(group)
        for key, seeds in found.items():
            groups.append([*key, spread((g["count"] for g in seeds), 1, 0), spread(g["accuracy"] for g in seeds)])
    return markdown([["word", "before", "after", "spurious score"], *rows]) + "\n\n" + markdown(groups)


def _audited(run: Run) -> list[str]:
    """The data audit's features in the run's training rows, the most suspect first."""
    settings = run.settings
    rows = load_examples(settings.data, FileFormat(), settings.seed).train
    rows = examples.sample(rows, settings.limit, settings.seed, "limit") if settings.limit else rows
    rows = examples.plant(rows, parse_plants(settings.plant, run.labels), settings.seed)
    return [suspect.word for suspect in data_audit.audit(rows, run.labels, embeddings_of(run.base)).suspects]


def _measure_ranks(study: Study, data: str, seed: int) -> dict[str, list[str]]:
    """For each planted word, its rank by the detector and by the audit."""
    run = study.run(data, "finetune", seed)
    rankings = ([suspect["word"] for suspect in detect(run, study.runtime)], _audited(run))
    return {
        word: [f"{r.index(word) + 1} of {len(r):,}" if word in r else "too rare" for r in rankings]
        for word in paper.PLANTED[data]
    }


def _ranks_by_seed(study: Study, data: str) -> list[dict[str, list[str]]]:
    return [
        study.remember(data, "finetune", seed, "ranks", partial(_measure_ranks, study, data, seed))
        for seed in study.seeds
    ]


def ranks(study: Study) -> str:
    """The rank of each planted word, by the paper's detector and by the audit"""
    rows = [["word", "detector's rank, by seed", "audit's rank, by seed"]]
    for data in study.planted:
        found = _ranks_by_seed(study, data)
        for word in paper.PLANTED[data]:
            rows.append([word, *(", ".join(seed[word][i] for seed in found) for i in (0, 1))])
    return markdown(rows)


def table7(study: Study) -> str:
    """Table 7: detection. The paper's precision needs human judges, so here are the words to judge"""
    rows = [["data", "top 50, with nothing planted", "paper's precision at 10 / 20 / 50"]]
    for data in study.files:
        top = ", ".join(s["word"] for s in detect(study.run(data, "natural"), study.runtime)[:50])
        rows.append([paper.DATA_SETS[data], top, " / ".join(f"{p:.2f}" for p in paper.TABLE_7[data])])
    return f"{ranks(study)}\n\n{markdown(rows)}"


def debias(study: Study) -> str:
    """Beyond the paper: cancelling the audit's words"""
    rows = [["data", "system", *ACCURACIES, "cancelled, by seed"]]
    for data in study.planted:
        for system in study.among(("debias", "ideal", "natural-debias", "natural")):
            metrics = study.metrics(data, system)
            cancelled = "; ".join(" ".join(m["cancelled"]) or "nothing" for m in metrics)
            rows.append([paper.DATA_SETS[data], paper.SYSTEMS[system][0], *accuracy_cells(metrics), cancelled])
    return markdown(rows)


def _picture(study: Study, system: str) -> str:
    analysis = study.analysis("amazon", system, [*paper.PLANTED["amazon"]])
    plots.neighborhoods(analysis, study.out / f"neighbors-{system}.png")
    return f"![{paper.SYSTEMS[system][0]}](neighbors-{system}.png)"


def figure1(study: Study) -> str:
    """Figure 1: t-SNE before and after fine-tuning"""
    return _picture(study, "finetune")


def figure3(study: Study) -> str:
    """Figure 3: accuracy by encoder"""
    results, notes = {}, ""
    for encoder in study.encoders:
        try:
            open_model(encoder)
        except UserError as error:  # one encoder out of reach should not cost the others
            notes += f"\n\nLeft out: {error}."
            continue
        systems = study.among(("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt"))
        results[Path(encoder).name] = {paper.SYSTEMS[s][0]: study.accuracies(s, model=encoder) for s in systems}
    if not results:
        raise UserError("none of --encoders can be loaded: check their names and the network")
    plots.by_encoder(results, study.out / "encoders.png")
    return "![accuracy by encoder](encoders.png)" + notes


def figure4(study: Study) -> str:
    """Figure 4: t-SNE before and after NFL-CO, then NFL-CP"""
    return f"{_picture(study, 'nfl-co')}\n\n{_picture(study, 'nfl-cp')}"


def figure5(study: Study) -> str:
    """Figure 5: accuracy by λ"""
    results = {
        paper.SYSTEMS[system][0]: {lam: study.accuracies(system, lam=lam) for lam in sorted(study.lambdas)}
        for system in ("nfl-cp", "nfl-co")
    }
    plots.by_lambda(results, study.out / "lambdas.png")
    rows = [["λ: biased / robust", *(f"{lam:g}" for lam in sorted(study.lambdas))]]
    for name, sweep in results.items():
        rows.append([name, *(" / ".join(spread([share]) for share in both.values()) for both in sweep.values())])
    return f"![accuracy by λ](lambdas.png)\n\n{markdown(rows)}"


def pictures(study: Study) -> str:
    """Table 5 and the planted words' ranks, as pictures"""
    systems = study.among(("finetune", "nfl-co", "nfl-cp", "ideal"))
    accuracies = {
        paper.DATA_SETS[data]: {paper.SYSTEMS[s][0]: study.accuracies(s, data) for s in systems}
        for data in study.planted
    }
    plots.by_encoder(accuracies, study.out / "accuracy.png")
    places: dict[str, dict[str, list[float]]] = {"the paper's detector": {}, "the audit": {}}
    for seed in (seed for data in study.planted for seed in _ranks_by_seed(study, data)):
        for word, cells in seed.items():
            for ranking, cell in zip(places.values(), cells, strict=True):
                ranking.setdefault(word, []).extend([int(cell.split()[0])] if " of " in cell else [])
    plots.ranks(places, study.out / "ranks.png")
    return "![accuracy by system](accuracy.png)\n\n![ranks of the planted words](ranks.png)"
