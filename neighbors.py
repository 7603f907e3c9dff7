"""Show a word's nearest neighbors before and after training, or find suspect words.

python neighbors.py --token movie book
python neighbors.py --token movie --run out/finetune --plot movie.png
python neighbors.py --detect --run out/finetune     the paper's detector
python neighbors.py --detect --data tickets.csv     an audit, with no training
"""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cli
import data
import plots
import shortcuts
from checkpoint import open_model
from errors import UserError
from neighborhood import Analysis, detect
from nfl import FROZEN_ENCODER
from readers import clean_text
from runs import open_run
from runtime import Runtime
from settings import DEFAULT_MODEL
from sources import DEFAULT_PLANTS, FileFormat, load_examples, parse_plants

_log = logging.getLogger("nfl")


def _audit(
    source: str, form: FileFormat, plant: Sequence[str] | None, model: str, min_count: int, seed: int
) -> list[dict[str, Any]]:
    dataset = load_examples(source, form, seed)
    specs = DEFAULT_PLANTS.get(source, ()) if plant is None else () if list(plant) == ["none"] else plant
    rows = data.plant(dataset.train, parse_plants(specs, dataset.labels), seed)
    _log.info(f"auditing {len(rows):,} rows" + f", with {' '.join(specs)} planted" * bool(specs))
    return [
        {"word": s.word, "score": s.score, "label": dataset.labels[s.label], "count": s.rows, "share": s.share}
        for s in shortcuts.audit(shortcuts.count_words(rows), open_model(model), min_count)
    ]


def _neighbor_table(report: dict[str, Any], most: int) -> str:
    sides = [when for when in ("before", "after") if when in report]
    scored = "spurious_score" in report
    title = cli.printable(report["token"])
    if scored:
        title += f": spurious score {report['spurious_score']:.2f}, shift {report['shift']:.2f}"
    rows: list[list[object]] = [["", *(c for when in sides for c in (when, "cosine", "polarity" * scored))]]
    for rank, pair in enumerate(zip(*(report[when][:most] for when in sides), strict=True), 1):
        rows.append([rank])
        for n in pair:
            polarity = f"{n['polarity']} {n['probability']:.2f}" if scored else ""
            rows[-1] += [cli.entry(n["token"]), f"{n['similarity']:.4f}", polarity]
    return f"{title}\n{cli.table(rows)}"


def _suspect_table(suspects: list[dict[str, Any]]) -> str:
    if not suspects:
        return "no word is frequent enough to judge: give more rows, or lower --min-count"
    sides = [when for when in ("before", "after") if when in suspects[0]]
    rows: list[list[object]] = [["", "word", "score", "rows", "label", "share", *sides]]
    for rank, s in enumerate(suspects, 1):
        neighbors = [" ".join(cli.entry(n["token"]) for n in s[when][:3]) for when in sides]
        rows.append([rank, s["word"], f"{s['score']:.2f}", s["count"], s["label"], f"{s['share']:.0%}", *neighbors])
    return cli.table(rows)


def _parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument_group("task").add_mutually_exclusive_group(required=True).add_argument
    add("--token", nargs="+", metavar="WORD", help="show these words' neighbors")
    add("--detect", action="store_true", help="rank the suspect words of a --run or of --data")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained model (default: {DEFAULT_MODEL})")
    add("--run", help="a run folder: compare its encoder with the one it started from")
    add("--reference", metavar="RUN", help="the run that judges polarity; best an ideal model (default: --run)")
    add("--k", type=int, metavar="N", help="neighbors of each word (default: 100, of which a table shows --top)")

    add = parser.add_argument_group("detection").add_argument
    add("--data", metavar="NAME|FILE", help="audit these rows, with no training")
    add("--plant", nargs="+", metavar="WORD=LABEL[:SHARE]", help="plant words in --data first, as train.py does")
    add("--seed", type=int, default=0, metavar="N", help="decides which rows are drawn and planted (default: 0)")
    add("--min-count", type=int, default=5, metavar="N", help="skip words in fewer rows (default: 5)")
    parser.add_file_flags()

    add = parser.add_argument_group("output").add_argument
    add("--top", type=int, metavar="N", help="how many suspects or table rows to show (default: 20, or a given --k)")
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--plot", type=Path, metavar="FILE", help="draw the t-SNE of the words and their neighbors: .png, .pdf or .svg")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    with cli.reporting(parser):
        for wrong, message in (
            (args.run and args.model, "a run brings its own model: give --model or --run, not both"),
            (args.reference and args.data, "--reference goes with --run, not with --data"),
            (args.detect and bool(args.run) == bool(args.data), "--detect needs either --run or --data"),
            (args.token and args.data, "--data goes with --detect, not with --token"),
            (args.plant and not args.data, "--plant goes with --detect --data"),
            (args.plot and args.detect, "--plot goes with --token, not with --detect"),
            (args.top is not None and args.top < 1, "--top must be 1 or more"),
            (args.seed < 0, "--seed must be 0 or more"),
        ):
            if wrong:
                raise UserError(message)
        if args.plot:
            plots.check_target(args.plot)
        runtime, k = Runtime(args.device, args.precision), 100 if args.k is None else args.k
        run, reference = (open_run(folder) if folder else None for folder in (args.run, args.reference))

        if args.detect:
            if run:
                suspects = detect(run, runtime, k, args.min_count, reference)
            else:
                form = FileFormat(args.text_column, args.label_column, args.encoding)
                suspects = _audit(args.data, form, args.plant, args.model or DEFAULT_MODEL, args.min_count, args.seed)
            suspects = suspects[: args.top or 20]
            print(json.dumps(suspects, indent=2) if args.json else _suspect_table(suspects))
            return

        words = [clean_text(word, "--token") for word in args.token]
        analysis = Analysis(words, run or open_model(args.model or DEFAULT_MODEL), runtime, k, reference)
        reports = [analysis.report(q) for q in range(len(words))]
        if run and run.settings.method in FROZEN_ENCODER:
            _log.info(f"{run.settings.method} leaves the encoder as it was, so the score is 0 by construction")
        if args.json:
            print(json.dumps(reports, indent=2))
        else:
            tables = [_neighbor_table(report, args.top or args.k or 20) for report in reports]
            legend = f"{cli.SPACE} marks a leading space: the entry starts a word in running text"
            print(*tables, *[legend] * any(cli.SPACE in table for table in tables), sep="\n\n")
        if args.plot:
            plots.neighborhoods(analysis, runtime, args.plot)
            _log.info(f"wrote {args.plot}")


if __name__ == "__main__":
    main()
