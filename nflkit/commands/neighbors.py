"""The reference's neighbors.py, for every run and every family of encoder, and with --plot."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from nflkit import neighbors
from nflkit.commands import cli
from nflkit.encoder import DEFAULT_MODEL
from nflkit.models.checkpoint import open_model
from nflkit.reports import plots
from nflkit.storage.run import open_run

_BACKGROUND = 600  # random entries that are drawn beside the neighbors
_NAMED = 8  # neighbors of each word


def plot(analysis: neighbors.Analysis, path: Path) -> None:
    """The words, their neighbors and random entries, as each encoder lays them out."""
    before = analysis.spaces["before"]
    drawn = torch.randperm(before.size, generator=torch.Generator().manual_seed(0))[:_BACKGROUND]
    ids = torch.cat([drawn, *(found.ids[:, : neighbors.K].flatten() for found in analysis.neighbors.values())]).unique()
    ids = ids[~torch.isin(ids, torch.tensor(before.special))]
    reports = [analysis.report(q, _NAMED) for q in range(len(analysis.words))]
    panels = [
        plots.Panel(
            when,
            entries=space.table[ids].cpu().numpy(),
            words=F.normalize(space.word_vectors(analysis.tokens)).numpy(),
            is_neighbor=torch.isin(ids, analysis.neighbors[when].ids).numpy(),
            nearest=[[neighbor["token"] for neighbor in report[when]] for report in reports],
        )
        for when, space in analysis.spaces.items()
    ]
    if reference := analysis.reference:
        polarities = neighbors.polarities(reference, ids, analysis.runtime).numpy()
        plots.neighborhoods(path, analysis.words, panels, reference.labels, polarities)
    else:
        plots.neighborhoods(path, analysis.words, panels, [], None)


def main(argv: Sequence[str] | None = None) -> None:
    parser = neighbors.make_parser()
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the t-SNE of the words: .png, .pdf or .svg")
    parser.add_argument("--help-all", action="store_true", dest="help", help="show this help")
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        neighbors.check_flags(parser, args)
        if args.plot and args.detect:
            parser.error("--plot goes with --token, not with --detect")
        if args.plot:
            plots.check_target(args.plot)
        model = open_run(args.run) if args.run else open_model(args.model or DEFAULT_MODEL)
        analysis = neighbors.show(args, model, open_run(args.reference) if args.reference else None)
        if analysis and args.plot:
            plot(analysis, args.plot)
