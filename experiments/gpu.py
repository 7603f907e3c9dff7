"""Try this project on a CUDA GPU in ten minutes: the GPU's tests, a short Table 5 and the benchmark.

python experiments/gpu.py

It needs no data beyond the bundled demo corpus. The report grows as the parts finish. A part is skipped, with a note,
if a package that it needs is missing or if its time runs out. The exit code is 0 only if the tests passed.
"""

import importlib.util
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import paper
from nflkit import cli
from nflkit.errors import UserError
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, make_settings
from nflkit.train import train

ROOT = Path(__file__).resolve().parents[1]
# The share of the time by which each section must end. The rest is for starting Python and cleaning up.
_TESTS_END, _TABLE_END, _BENCHMARK_END = 0.2, 0.5, 0.96
_NEEDED_BY_TESTS = ("pytest", "hypothesis", "transformers", "sentencepiece", "sklearn", "google.protobuf")
_log = logging.getLogger("nfl")


class _OutOfTime(BaseException):
    """Not an Exception, so that no library takes it for an error of its own and tries again."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    if seconds <= 0:
        interrupt()
    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def run_python(*arguments: object) -> str:
    """What a Python command prints. If it is interrupted, the processes that it started end with it."""
    command, pipe = [sys.executable, "-u", *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            output, notes = process.communicate()
        except _OutOfTime as error:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            output, notes = process.communicate()
            raise _OutOfTime(f"\nIt had printed:\n{output[-6000:]}{notes[-3000:]}") from error
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise RuntimeError(f"exit code {process.returncode}\n{output[-6000:]}{notes[-3000:]}")
    return "".join(line for line in notes.splitlines(keepends=True) if line.startswith("warning: ")) + output


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # the package around it is missing
        return False


class Report:
    """A text file, and the terminal, to which each part's outcome is added as soon as it is known."""

    def __init__(self, path: Path, seconds: float) -> None:
        if path.exists():
            raise UserError(f"{path} exists: move it away, or choose another --out")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.seconds, self.start = path, seconds, time.monotonic()
        self.failures = 0

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)
        print(text, flush=True)

    def attempt(self, title: str, work: Callable[[], str], end: float, needs: Sequence[str] = ()) -> bool:
        """Do a part, unless this share of the time passes first, and say if it ended well. A failure stops no other."""
        start, ended_well = time.monotonic(), False
        if missing := [module for module in needs if not is_installed(module)]:
            self.write(f"{title}: skipped, for want of {', '.join(missing)}: run pip install '.[dev]'")
            return False
        try:
            with time_limit(self.start + end * self.seconds - start):
                outcome, ended_well = work(), True
        except _OutOfTime as error:
            outcome = f"skipped, as its time ran out: raise --minutes{error}"
        except Exception as error:
            self.failures += 1
            outcome = f"FAILED with {type(error).__name__}: {error}"
        self.write(f"{title} ({time.monotonic() - start:.0f} s):" + ("\n" if "\n" in outcome else " ") + outcome)
        return ended_well


def _train_system(system: str, folder: Path, runtime: Runtime, given: dict[str, Any]) -> str:
    given = given | paper.SYSTEMS[system][1]
    if given["method"] == "dfr":
        given["run"] = str(folder / "finetune")
    _, metrics = train(make_settings(**given), folder / system, runtime)
    accuracies = metrics["biased_accuracy"], metrics["robust_accuracy"]
    ours = " / ".join("no rows" if accuracy is None else f"{100 * accuracy:.1f}" for accuracy in accuracies)
    return "{}, and in the paper on Amazon {} / {}".format(ours, *paper.TABLE_5[system]["amazon"])


def _table_5(report: Report, folder: Path, runtime: Runtime, given: dict[str, Any]) -> bool:
    """Returns whether the fine-tuned run is there, on which other parts build."""
    report.write("\n== Table 5 on the demo corpus, with one seed: biased / robust accuracy")
    finetuned = folder / "finetune" / "metrics.json"
    for system in paper.TABLE_5:
        title, is_dfr = paper.SYSTEMS[system][0], paper.SYSTEMS[system][1]["method"] == "dfr"
        if is_dfr and not finetuned.exists():
            report.write(f"{title}: skipped, as fine-tuning did not finish")
        else:
            work = partial(_train_system, system, folder, runtime, given)
            report.attempt(title, work, _TABLE_END, ["sklearn"] if is_dfr else [])
    return finetuned.exists()


def _benchmark(report: Report, flags: Sequence[str], finetuned: Path | None) -> None:
    """The parts come in order of importance, since the last ones may not get their turn."""

    def bench(title: str, needs: Sequence[str], *more: object) -> None:
        work = partial(run_python, ROOT / "experiments/bench.py", *flags, *more)
        report.attempt(title, work, _BENCHMARK_END, needs)

    report.write("\n== The benchmark")
    against_best = ("--peers", "best", "--no-compile", "--tasks")
    bench("finetune", ["transformers"], *against_best, "finetune")
    bench("finetune with --cuda-graphs", ["transformers"], *against_best, "finetune", "--cuda-graphs")
    if finetuned:
        bench("all entries", [], "--all-entries", finetuned)
    for task in ("predict", "nfl-co", "nfl-cp", "nfl-pt", "vocabulary"):
        bench(task, ["peft" if task == "nfl-pt" else "transformers"], *against_best, task)
    bench("finetune against every peer, with torch.compile", ["transformers"], "--tasks", "finetune")


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("out/gpu.txt"), metavar="FILE", help="the report (default: out/gpu.txt)")
    add("--minutes", type=float, default=10, metavar="N", help="for everything (default: 10)")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER")
    add("--limit", type=int, metavar="N", help="for Table 5, as in train.py")
    add("--epochs", type=int, metavar="N", help="for Table 5, as in train.py")
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        if not 0 < args.minutes <= 1440:
            raise UserError(f"--minutes {args.minutes:g} is out of range: give more than 0, and at most 1,440")
        runtime = Runtime(args.device, args.precision)
        if runtime.device.type != "cuda":
            raise UserError(f"this needs a CUDA GPU, and would run on {runtime.device}: use experiments/bench.py there")
        given = {"data": "demo", "model": args.model, "limit": args.limit, "epochs": args.epochs}
        make_settings("finetune", **given)  # a wrong number is refused before any time is spent
        report = Report(args.out, 60 * args.minutes)
        report.write(
            f"{torch.cuda.get_device_name(runtime.device)}, {runtime}, torch {torch.__version__}, {args.model}"
        )

        report.write("\n== The tests")
        if torch.cuda.device_count() < 2:
            report.write("This machine has one GPU, so the tests that need two use pretend ones.")
        tests = partial(run_python, "-m", "pytest", "-q", "--tb=short", ROOT / "tests/test_gpu.py")
        tested = report.attempt("tests/test_gpu.py", tests, _TESTS_END, _NEEDED_BY_TESTS)
        with tempfile.TemporaryDirectory(dir=args.out.parent) as runs:  # roberta-base's runs take 3 GB
            finetuned = Path(runs, "finetune") if _table_5(report, Path(runs), runtime, given) else None
            torch.cuda.empty_cache()  # the benchmark's processes need the memory
            machine = ["--device", str(runtime.device), "--precision", args.precision]
            _benchmark(report, [*machine, "--data", "demo", "--model", args.model, "--seconds", "8"], finetuned)
        _log.info(f"wrote {args.out}")
        if report.failures:
            parser.exit(1, f"{report.failures} of the parts failed: see {args.out}\n")
        if not tested:
            parser.exit(1, f"the tests were skipped, so this GPU is unchecked: see {args.out}\n")


if __name__ == "__main__":
    main()
