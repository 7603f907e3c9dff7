"""The audit, from flags or from Python."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from nflkit import data, neighbor_report, shortcuts
from nflkit.checkpoint import open_model
from nflkit.errors import UserError
from nflkit.settings import DEFAULT_MODEL
from nflkit.sources import Dataset, FileFormat, load_examples, parse_plants, plant_specs
from nflkit.word_counts import count_words

_log = logging.getLogger("nfl")


def audit(dataset: Dataset, specs: Sequence[str], model: str, min_count: int, seed: int) -> list[dict[str, Any]]:
    rows = data.plant(dataset.train, parse_plants(specs, dataset.labels), seed)
    _log.info(f"auditing {len(rows):,} rows" + (f", with {' '.join(specs)} planted" if specs else ""))
    return [
        {"word": s.word, "score": s.score, "label": dataset.labels[s.label], "count": s.rows, "share": s.share}
        for s in shortcuts.audit(count_words(rows), open_model(model), min_count)
    ]


def run_command(args: argparse.Namespace) -> None:
    """What audit.py and `neighbors.py --detect --data` both do."""
    if args.seed < 0:
        raise UserError("--seed must be 0 or more")
    dataset = load_examples(args.data, FileFormat.of(args), args.seed)
    specs = plant_specs(args.data, args.plant)
    suspects = audit(dataset, specs, args.model or DEFAULT_MODEL, args.min_count, args.seed)
    neighbor_report.print_suspects(suspects[: args.top or 20], args.json)
