"""Time this project beside `transformers` (see benchmark/peers.py), in one run and on the same examples.

python experiments/bench.py --data short.csv --long-data long.csv
python experiments/bench.py --peers best --tasks finetune predict --seconds 120
python experiments/bench.py --tricks
python experiments/bench.py --profile --tasks nfl-co predict
python experiments/bench.py --all-entries out/finetune

Each contender lives in its own process. Two at a time take turns, so that a noisy machine slows both alike.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark import tables
from benchmark.all_entries import seconds_by_phase
from benchmark.clock import matmul_peak
from benchmark.comparisons import compare, profile
from benchmark.tricks import TRICKS
from benchmark.workload import PASSES, read_setup
from nflkit import cli, terminal
from nflkit.errors import UserError, import_extra
from nflkit.models.checkpoint import open_model
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL

_PEERS = ("recipe", "tuned", "best")


def _against_peers(args: argparse.Namespace, runtime: Runtime) -> tuple[tables.Results, str]:
    import_extra("peft" if "nfl-pt" in args.tasks else "transformers", "bench")
    setup = read_setup(args.data, args.model, runtime)
    long_setup = read_setup(args.long_data, args.model, runtime) if args.long_data else None
    compiled, hidden = runtime.device.type == "cuda" and not args.no_compile, open_model(args.model).config.hidden
    results: tables.Results = []
    peak = matmul_peak(runtime, hidden)
    for task in args.tasks:
        results += compare(task, args.peers, setup, args.seconds, compiled)
        peak = max(peak, matmul_peak(runtime, hidden))  # again, since a noisy moment can halve it
    if long_setup:
        (result,) = compare("finetune", ["best"], long_setup, args.seconds, compiled)
        results.append(result | {"task": "finetune-long"})
    return results, tables.speedups(results, peak)


def _without_tricks(args: argparse.Namespace, runtime: Runtime) -> tuple[tables.Results, str]:
    usable = [name for name, trick in TRICKS.items() if runtime.device.type == "cpu" or not trick.cpu_only]
    if unusable := [name for name in args.tricks if name not in usable]:
        raise UserError(f"--tricks {unusable[0]} is a trick for the CPU: add --device cpu")
    setup, results = read_setup(args.data, args.model, runtime), []
    for task in PASSES:
        if names := [name for name in args.tricks or usable if TRICKS[name].task == task]:
            for result in compare(task, names, setup, args.seconds, compiled=False):
                results.append({"trick": result.pop("peer")} | result)
    return results, tables.gains(results)


def _profiles(args: argparse.Namespace, runtime: Runtime) -> tuple[tables.Results, str]:
    if runtime.cuda_graphs or runtime.device.type == "mps":
        raise UserError("--profile sees no operators inside a CUDA graph or on MPS: use plain cuda or cpu")
    import_extra("peft" if "nfl-pt" in args.tasks else "transformers", "bench")
    setup = read_setup(args.data, args.model, runtime)
    results = [result for task in args.tasks for result in profile(task, setup)]
    return results, tables.profiles(results)


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("--data", default="reviews", metavar="NAME|FILE", help="default: the bundled reviews")
    add("--long-data", metavar="NAME|FILE", help="also time fine-tuning on these longer texts, against best")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER")
    add("--tasks", nargs="+", choices=list(PASSES), default=list(PASSES), help="default: all")
    add("--peers", nargs="+", choices=_PEERS, default=_PEERS, help="default: all")
    add("--seconds", type=float, default=30, help="after so long, a comparison starts no new round (default: 30)")
    add("--quick", action="store_const", const=0, dest="seconds", help="two rounds, however wide the interval")
    add("--json", action="store_true", help="print a list of {task, peer, speedup}, with details")

    add = parser.add_argument_group("instead of the peers").add_mutually_exclusive_group().add_argument
    add("--tricks", nargs="*", choices=list(TRICKS), help="turn these off in turn, or else all, to see each one's gain")
    add("--profile", action="store_true", help="show where the time goes, for ours and best")
    add("--all-entries", metavar="RUN", help="time the scores of a run's whole vocabulary")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="as in train.py")
    parser.machine.add_argument("--no-compile", action="store_true", help="on a GPU, do not try torch.compile for best")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        if not args.seconds >= 0:
            raise UserError(f"--seconds {args.seconds:g} is out of range: give 0 or more")
        runtime = Runtime(args.device, args.precision, args.cuda_graphs)
        if runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)  # the clock waits for the current GPU
        if args.all_entries:
            phases = seconds_by_phase(open_run(args.all_entries), runtime)
            print(terminal.table([(phase, f"{seconds:.1f} s") for phase, seconds in phases.items()]))
            return
        measure = _profiles if args.profile else _against_peers if args.tricks is None else _without_tricks
        results, table = measure(args, runtime)
        print(f"{table}\n{runtime}, {torch.get_num_threads()} threads", file=sys.stderr if args.json else sys.stdout)
        if args.json:
            print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
