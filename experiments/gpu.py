"""Everything that needs a GPU, in one command. Each step's output and its time from start to exit go to --out.

python experiments/gpu.py --files $DATA
python experiments/gpu.py commands entries --files $DATA
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nflkit.commands import cli, flags
from nflkit.encoder import DEFAULT_MODEL
from nflkit.errors import UserError
from nflkit.train import table

ROOT = Path(__file__).resolve().parents[1]
STEPS = ("tests", "commands", "entries", "captured", "compiled", "paper", "shifts", "profile")
Command = list[str | Path]  # what follows `python`


def commands_of(step: str, files: Path, out: Path, scratch: Path, model: str, common: Command) -> list[Command]:
    """`scratch` is an empty folder, and every script gets the flags in `common`."""
    train: Command = [ROOT / "train.py", *common, "--model", model]
    neighbors: Command = [ROOT / "neighbors.py", *common]
    bench: Command = [ROOT / "experiments/bench.py", *common, "--model", model]
    reproduce: Command = [ROOT / "experiments/reproduce.py", *common, "--model", model, "--out", out / step]
    run = scratch / "run"
    amazon = [files / "amazon_train.csv", files / "amazon_test.csv"]
    on_amazon: Command = ["--method", "finetune", "--data", amazon[0], "--test", amazon[1], "--out", run]
    commands: dict[str, list[Command]] = {
        "tests": [["-m", "pytest", "-q", ROOT / "tests/test_gpu.py"]],
        "commands": [[*train, "--method", "nfl-pt", "--out", run], [*neighbors, "--model", model, "--token", "movie"]],
        "entries": [
            [*train, "--method", "finetune", "--preset", "paper", "--out", run],
            [*bench, "--all-entries", run],
            [*neighbors, "--detect", "--run", run],
        ],
        "captured": [[*bench, "--data", files / "amazon_short_train.csv", "--peers", "captured", "--seconds", "3"]],
        "compiled": [[*bench, "--data", files / "amazon_short_train.csv", "--peers", "compiled", "--seconds", "3"]],
        "paper": [[*reproduce, "table5", "table2", "table4", "--amazon", *amazon]],
        "shifts": [[*reproduce, "shifts", "--files", files, "--systems", "finetune", "labels", "more", "production"]],
        "profile": [["-m", "cProfile", "-s", "cumulative", *train, *on_amazon]],
    }
    return commands[step]


def timed(command: Command, log: Path, scratch: Path) -> tuple[float, bool]:
    """The seconds, and whether it succeeded. It finds no cached vocabulary table of an earlier step."""
    environment = os.environ | {"NFL_CACHE": str(scratch / "cache")}
    with log.open("wb") as file:
        start = time.perf_counter()
        ended = subprocess.run([sys.executable, *command], stdout=file, stderr=subprocess.STDOUT, env=environment)
    return time.perf_counter() - start, ended.returncode == 0


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"{', '.join(STEPS)} (default: all, in this order)")
    add("--files", type=Path, metavar="DATA", help="the folder that experiments/README.md describes")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER")
    add("--out", type=Path, default=Path("out/gpu"), help="for the outputs and the tables (default: out/gpu)")
    parser.set_defaults(device="cuda")
    args = parser.parse_or_help(argv)
    with cli.as_script(parser):
        if unknown := [step for step in args.steps if step not in STEPS]:
            raise UserError(f"there is no step {unknown[0]}: choose from {', '.join(STEPS)}")
        if not args.files or not args.files.is_dir():
            raise UserError("give --files a folder: experiments/README.md lists what it holds")
        args.out.mkdir(parents=True, exist_ok=True)
        common: Command = ["--device", args.device, "--precision", args.precision]
        rows = [("output", "seconds", "")]
        for step in args.steps or STEPS:
            with TemporaryDirectory() as scratch:
                commands = commands_of(step, args.files, args.out, Path(scratch), args.model, common)
                for number, command in enumerate(commands, 1):
                    log = args.out / f"{step}-{number}.txt"
                    seconds, succeeded = timed(command, log, Path(scratch))
                    rows.append((str(log), f"{seconds:.1f}", "" if succeeded else "failed"))
                    (args.out / "times.txt").write_text(table(rows) + "\n", encoding="utf-8")
        print(table(rows))
        if any(outcome for _, _, outcome in rows[1:]):
            parser.exit(1)


if __name__ == "__main__":
    main()
