"""Train a classifier on your own file, teach it with labelled production rows, and go on from it later.

python train.py --method finetune --data tickets.csv --production recent.csv sheet.csv --out out/tickets
python train.py --from out/tickets --production sheet-2.csv --out out/tickets-2
"""

import logging
from collections.abc import Sequence

from nflkit.commands import cli, flags
from nflkit.reports.blocks import in_terminal
from nflkit.reports.training_summary import summary
from nflkit.storage.run import open_run
from nflkit.terminal import log
from nflkit.training.pipeline import run_training
from nflkit.training.recipes import recipe_of


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.training_parser(__doc__)
    given = parser.given(argv)
    with cli.as_script(parser):
        runtime = flags.take_runtime(given)
        out = given.pop("out", None)
        resume = given.pop("resume", False)
        folder = run_training(recipe_of(given, out if resume else None), out, runtime, resume)
        if log.isEnabledFor(logging.INFO):  # under torchrun, only the first process prints
            print(in_terminal(summary(open_run(folder))))
