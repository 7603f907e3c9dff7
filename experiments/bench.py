"""Time this project beside `transformers` (see peers.py), in one run and on the same examples.

python experiments/bench.py --data train.csv --quick
python experiments/bench.py --all-entries out/finetune

Each contender lives in its own process, and they take turns, so that a noisy machine slows all alike.
"""

import json
import logging
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nflkit import cli, data, terminal
from nflkit.checkpoint import Pretrained, open_model
from nflkit.cpu import keep_freed_memory
from nflkit.errors import UserError, import_extra
from nflkit.neighbors import Space, polarities, search, spurious_score
from nflkit.nfl import Classifier, Targets
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, Settings
from nflkit.sources import FileFormat, load_examples
from nflkit.tokenization import tokenize
from nflkit.train import Trainer
from nflkit.used_words import only_used_words

_BATCH = 32
# The matrix products that a task needs, in forward passes
_PASSES = {"finetune": 3, "nfl-co": 4, "nfl-cp": 3, "nfl-pt": 2, "predict": 1, "vocabulary": 1}
_Texts = list[tuple[list[int], int]]  # token ids and a label
_Turn = list[_Texts]  # the batches that are timed together
_log = logging.getLogger("nfl")


@dataclass(frozen=True)
class _Setup:
    model: str
    texts: _Texts  # the whole file
    runtime: Runtime


def _ours(task: str, setup: _Setup, turns: list[_Turn]) -> Iterator[Any]:
    """Sets up, yields, and then does one turn for each `next`, with the calls that the scripts make."""
    runtime = setup.runtime
    keep_freed_memory()
    base, classes = open_model(setup.model), 1 + max(label for _, label in setup.texts)

    def tokens(texts: _Texts) -> list[data.Tokens]:
        return [np.array(ids, dtype=np.int32) for ids, _ in texts]

    if task == "vocabulary":
        space = Space(base.encoder(), base.tokenizer, runtime)
        yield
        yield from (space.entry_vectors(torch.tensor([ids[1] for b in turn for ids, _ in b])) for turn in turns)
    elif task == "predict":
        model = runtime.place(Classifier(base.encoder(), classes, "nfl-f")).eval()
        yield
        yield from (runtime.map_texts(model, tokens([text for b in turn for text in b])) for turn in turns)
    else:
        model = runtime.place(Classifier(base.encoder(), classes, task)).train()

        def prepared(turn: _Turn) -> Iterator[tuple[Any, Targets]]:
            for b in turn:
                labels, weights = torch.tensor([label for _, label in b]), torch.full((len(b),), 1 / len(b))
                yield runtime.pack(tokens(b)), Targets(labels, weights, torch.zeros(len(b), classes))

        with only_used_words(model.encoder, tokens(setup.texts)):
            trainer = Trainer(model, Settings(task, lr=3e-5, head_lr=3e-5, lam=100, clip_penalty=False), runtime)
            step = runtime.graphed(trainer.step, trainer.optimizer)
            yield
            for turn in turns:
                yield [step(runtime.send(inputs), runtime.send(targets)) for inputs, targets in prepared(turn)]


def _theirs(peer: str, task: str, setup: _Setup, turns: list[_Turn]) -> Iterator[Any]:
    import peers

    classes = 1 + max(label for _, label in setup.texts)
    work = peers.build(peer, task, setup.model, classes, setup.runtime.device, setup.runtime.bf16)
    yield
    yield from ([work(batch) for batch in turn] for turn in turns)


_contender: tuple[Iterator[Any], Runtime]  # of a worker process


def _start(name: str, task: str, setup: _Setup, turns: list[_Turn]) -> None:
    global _contender
    if setup.runtime.device.type == "cuda":
        torch.cuda.set_device(setup.runtime.device)
    work = _ours(task, setup, turns) if name == "ours" else _theirs(name, task, setup, turns)
    _contender = work, setup.runtime
    next(work)


def _take_turn() -> tuple[float, float]:
    """Seconds, and the peak memory so far in GB."""
    work, runtime = _contender
    seconds = _seconds(lambda: next(work), runtime)
    if runtime.device.type == "cuda":
        return seconds, torch.cuda.max_memory_reserved() / 1e9
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _seconds(work: Callable[[], object], runtime: Runtime) -> float:
    start = time.perf_counter()
    work()
    if runtime.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def _matmul_peak(runtime: Runtime) -> float:
    """Operations a second, in the best of many large products."""
    size, kind = 1536 if runtime.device.type == "cpu" else 8192, torch.bfloat16 if runtime.bf16 else torch.float32
    x = torch.randn(size, size, dtype=kind, device=runtime.device)
    return 2 * size**3 / min(_seconds(lambda: x @ x.T, runtime) for _ in range(15))


def _turns(name: str, task: str, texts: _Texts, base: Pretrained, count: int, steps: int) -> list[_Turn]:
    """A warm-up turn, then `count` turns of `steps` batches. All contenders get the same texts in those."""
    if task == "vocabulary":
        first, last = base.tokenizer.encode("").ids
        size = 32 if name == "recipe" else 1024 * steps  # a full sample, entry by entry, would take minutes
        drawn = np.random.default_rng(0).integers(base.tokenizer.get_vocab_size(), size=(1 + count, size))
        return [[[([first, i, last], 0) for i in ids]] for ids in drawn.tolist()]
    steps *= 4 if task == "predict" else 1
    # Group the whole file by length, and take groups at even distances: together they stand for the file.
    by_length = sorted(texts, key=lambda text: len(text[0]))
    starts = [int((i + 0.5) / (count * steps) * (len(texts) - _BATCH)) for i in range(count * steps)]
    chosen = [text for start in starts for text in by_length[start : start + _BATCH]]
    if name not in ("best", "compiled"):
        chosen = data.shuffled(chosen, 0, "bench")
    batches = [chosen[start : start + _BATCH] for start in range(0, len(chosen), _BATCH)]
    return [batches[count // 2 :: count], *(batches[i::count] for i in range(count))]


def _compare(task: str, setup: _Setup, base: Pretrained, count: int, steps: int) -> dict[str, Any]:
    names = ["ours", "recipe", "tuned", "best"] + ["compiled"] * (setup.runtime.device.type == "cuda")
    turns = {name: _turns(name, task, setup.texts, base, count, steps) for name in names}
    results: dict[str, dict[str, float]] = {}
    with ExitStack() as stack:
        workers = {}
        for name in names:
            start = time.perf_counter()
            workers[name] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            workers[name].submit(_start, name, task, setup, turns[name]).result()
            results[name] = {"startup_seconds": time.perf_counter() - start}
        if "compiled" in names and (error := workers["compiled"].submit(_take_turn).exception()):
            _log.warning(f"torch.compile fails on {task}, so best runs without it: {error}")
            names.remove("compiled")
        for name in names[:4]:
            workers[name].submit(_take_turn).result()  # the warm-up
        taken = [{name: workers[name].submit(_take_turn).result() for name in names} for _ in range(count)]

    c = base.config
    operations = _PASSES[task] * 2 * c.layers * c.hidden * (4 * c.hidden + 2 * c.intermediate)  # for each real token
    for name in names:
        seconds = [turn[name][0] for turn in taken]
        tokens = [sum(len(ids) for batch in turn for ids, _ in batch) for turn in turns[name][1:]]
        rates = [n / s for n, s in zip(tokens, seconds, strict=True)]
        results[name] |= {
            "examples_per_second": sum(len(batch) for turn in turns[name][1:] for batch in turn) / sum(seconds),
            "spread": stdev(rates) / fmean(rates),
            "peak_gb": taken[-1][name][1],
            "operations_per_second": operations * sum(tokens) / sum(seconds),
        }
    results["best"] = max((results[name] for name in names[3:]), key=lambda r: r["examples_per_second"])
    return {name: results[name] for name in names[:4]}


def _all_entries(run: Run, runtime: Runtime) -> str:
    """Neighbors before and after, and the spurious score, of every vocabulary entry, with no cached table."""
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[phase] = seconds.get(phase, 0) + time.perf_counter() - start + _seconds(lambda: None, runtime)

    found = []
    for encoder in (run.base.encoder(), run.classifier().encoder):
        space = Space(encoder, run.base.tokenizer, runtime)
        entries = torch.arange(space.size)
        with timed("tables"):
            table = torch.nn.functional.normalize(space.entry_vectors(entries))
        with timed("search"):
            found.append(search(table, table, 100, entries, space.special).ids)
    with timed("polarities and scores"):
        scores, _ = spurious_score(*polarities(run, torch.stack(found), runtime))
    seconds[f"all, for {len(scores):,} entries"] = sum(seconds.values())
    return terminal.table([(phase, f"{s:.1f} s") for phase, s in seconds.items()])


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--data", default="reviews", metavar="NAME|FILE", help="default: the bundled reviews")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER")
    parser.add_argument("--tasks", nargs="+", choices=list(_PASSES), default=list(_PASSES), help="default: all")
    parser.add_argument("--quick", action="store_true", help="5 timed turns in place of 20")
    parser.add_argument("--json", action="store_true", help="print a list of {task, peer, speedup}, with details")
    parser.add_argument("--all-entries", metavar="RUN", help="instead, time the scores of a run's whole vocabulary")
    parser.machine.add_argument("--cuda-graphs", action="store_true", help="as in train.py")
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        runtime = Runtime(args.device, args.precision, args.cuda_graphs)
        if args.all_entries:
            print(_all_entries(open_run(args.all_entries), runtime))
            return
        import_extra("peft", "bench")
        examples = load_examples(args.data, FileFormat(), 0).train
        if len(examples) < _BATCH:
            raise UserError(f"{args.data} has fewer than {_BATCH} rows: give a larger file")
        base = open_model(args.model)
        tokens, _ = tokenize(base.tokenizer, [e.text for e in examples], min(512, base.config.max_length) - 40)
        texts = [(ids.tolist(), e.label) for ids, e in zip(tokens, examples, strict=True)]
        setup = _Setup(args.model, texts, runtime)
        count, steps = 5 if args.quick else 20, 1 if runtime.device.type == "cpu" else 16

        results, peak = {}, 0.0
        for task in args.tasks:
            _log.info(f"timing {task}")
            peak = max(peak, _matmul_peak(runtime))
            results[task] = _compare(task, setup, base, count, steps)
        rows = [["task", "contender", "examples/s", "our speedup", "peak GB", "start-up s", "of matmul peak"]]
        speedups = []
        for task, contenders in results.items():
            for name, r in contenders.items():
                speedup = contenders["ours"]["examples_per_second"] / r["examples_per_second"]
                speedups += [{"task": task, "peer": name, "speedup": speedup, **r}] * (name != "ours")
                rate, share = f"{r['examples_per_second']:.1f} ± {r['spread']:.0%}", r["operations_per_second"] / peak
                cells = [f"{speedup:.2f}", f"{r['peak_gb']:.2f}", f"{r['startup_seconds']:.1f}", f"{share:.0%}"]
                rows.append([task, name, rate, *cells])
        note = f"{runtime}, {torch.get_num_threads()} threads, matmul peak {peak / 1e9:,.0f} GFLOP/s"
        print(f"{terminal.table(rows)}\n{note}", file=sys.stderr if args.json else sys.stdout)
        if args.json:
            print(json.dumps(speedups, indent=2))


if __name__ == "__main__":
    main()
