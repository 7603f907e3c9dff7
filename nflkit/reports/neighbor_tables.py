"""What neighbors.py prints."""

import json
from typing import Any

from nflkit.nfl import FROZEN_ENCODER
from nflkit.runs import Run
from nflkit.terminal import SPACE, entry, log, printable, table

_CROWDED = 0.9  # a cosine that every shown neighbor of roberta-base passes


def print_neighbors(
    reports: list[dict[str, Any]], run: Run | None, reference: Run | None, most: int, as_json: bool
) -> None:
    if run and run.settings.method in FROZEN_ENCODER:
        log.info(f"{run.settings.method} leaves the encoder as it was, so the score is 0 by construction")
    if as_json:
        print(json.dumps(reports, indent=2))
        return
    tables, notes = [_neighbor_table(report, most) for report in reports], []
    if any(SPACE in text for text in tables):
        notes.append(f"{SPACE} marks a leading space: the entry starts a word in running text.")
    if all(neighbor["similarity"] > _CROWDED for report in reports for neighbor in report["before"][:most]):
        notes.append(
            "The cosines are all close to 1, because this encoder's outputs share one large common direction.\n"
            "So their size says little. It is the order that counts."
        )
    if run:
        judge = printable(str((reference or run).folder))
        notes += [
            f"Polarity is the label that {judge} gives to the entry alone, with its probability.",
            "The spurious score, from 0 to 100, is the mean change of polarity at each rank, in either direction.",
            "The shift lets opposite changes cancel, so it says how far the neighbors moved towards one label.",
        ]
        if not reference:
            notes.append("To compare two runs' figures, give both the same classifier with --reference RUN.")
    print("\n\n".join([*tables, "\n".join(notes)]).rstrip())


def _neighbor_table(report: dict[str, Any], most: int) -> str:
    title, header = printable(report["token"]), ["", "before", "cosine"]
    sides = [report["before"][:most]]
    if "after" in report:
        title += f": spurious score {report['spurious_score']:.2f}, shift {report['shift']:.2f}"
        header += ["polarity", "after", "cosine", "polarity"]
        sides.append(report["after"][:most])
    rows = [header]
    for rank, neighbors in enumerate(zip(*sides, strict=True), 1):
        row = [str(rank)]
        for neighbor in neighbors:
            row += [entry(neighbor["token"]), f"{neighbor['similarity']:.4f}"]
            if "polarity" in neighbor:
                row.append(f"{neighbor['polarity']} {neighbor['probability']:.2f}")
        rows.append(row)
    return f"{title}\n{table(rows)}"


def print_suspects(suspects: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(suspects, indent=2))
        return
    sides = ("before", "after")
    rows: list[list[object]] = [["", "word", "score", "rows", "label", "share", *sides]]
    for rank, suspect in enumerate(suspects, 1):
        figures = [f"{suspect['score']:.2f}", suspect["count"], suspect["label"], f"{suspect['share']:.0%}"]
        neighbors = [" ".join(entry(neighbor["token"]) for neighbor in suspect[when][:3]) for when in sides]
        rows.append([rank, suspect["word"], *figures, *neighbors])
    print(table(rows))
