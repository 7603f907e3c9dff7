"""Time this project beside `transformers`, in one run and on the same texts. docs/performance.md has the method.

python experiments/bench.py --data short.csv --tasks finetune predict --seconds 120
python experiments/bench.py --data short.csv --tricks
python experiments/bench.py --data short.csv --command test.csv
python experiments/bench.py --data large.csv --scaling
python experiments/bench.py --all-entries out/finetune
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import whole_jobs
from benchmark.contenders import TASKS, TRICKS, read_setup
from benchmark.turns import compare_all
from nflkit.commands import cli, flags
from nflkit.encoder import DEFAULT_MODEL
from nflkit.runtime import Runtime
from nflkit.train import table


def make_parser() -> flags.Parser:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("--data", default="reviews", metavar="NAME|FILE", help="default: the bundled reviews")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS, help="default: all")
    add("--peers", nargs="+", choices=["best", "compiled", "captured"], help="default: best; on a GPU, the other two")
    add("--seconds", type=float, default=30, help="after so long, a comparison starts no new round (default: 30)")
    add("--quick", action="store_const", const=0, dest="seconds", help="two rounds; with --scaling, no audit")
    add("--json", action="store_true", help="print a list of {task, peer, speedup}, with details")
    add("--cuda-graphs", action=argparse.BooleanOptionalAction, help="on a GPU, replay a recorded step (the default)")
    add = parser.add_argument_group("instead of the peers").add_mutually_exclusive_group().add_argument
    add("--tricks", nargs="*", choices=list(TRICKS), help="turn these off in turn, or else all, to see each one's gain")
    add("--command", metavar="TEST", help="time train.py beside a plain Trainer script, and test both on this file")
    add("--scaling", action="store_true", help="time the split and the audit, and again with ten times the rows")
    add("--all-entries", metavar="RUN", help="time the neighbors and scores of a run's whole vocabulary")
    return parser


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_shown, value))
    return (f"{value:.3g}" if value < 100 else f"{value:,.0f}") if isinstance(value, float) else str(value)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_or_help(argv)
    with cli.as_script(parser):
        runtime = Runtime(args.device, args.precision, args.cuda_graphs)
        if args.command:
            results = whole_jobs.commands(args.data, args.command, args.model, runtime)
        elif args.scaling:
            results = whole_jobs.scaling(args.data, args.model, with_audit=args.seconds > 0)
        elif args.all_entries:
            results = whole_jobs.all_entries(args.all_entries, runtime)
        else:
            peers = args.peers or (["compiled", "captured"] if runtime.device.type == "cuda" else ["best"])
            trials = [(task, peer) for task in args.tasks for peer in peers]
            if args.tricks is not None:
                trials = [(TRICKS[name][0], name) for name in args.tricks or TRICKS]
            setup = read_setup(args.data, args.model, runtime)
            results = compare_all(trials, setup, args.seconds)
        rows = [[key.replace("_", " ") for key in results[0]], *([*map(_shown, one.values())] for one in results)]
        machine = f"{runtime}, {torch.get_num_threads()} threads"
        print(json.dumps(results, indent=2) if args.json else f"{table(rows)}\n{machine}")


if __name__ == "__main__":
    main()
