"""experiments/gpu.py, rehearsed on the pretend GPU."""

import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch

import bench
import gpu
import paper
from benchmark import pairs
from pretend_gpu import pretend_gpu
from test_bench import in_this_process


def run_here(*arguments):
    """Takes the place of `run_python`, since another process would not have the pretend GPU."""
    if arguments[:2] == ("-m", "pytest"):
        return f"pytest would run {arguments[-1].read_text().count('def test_')} tests\n"
    assert arguments[0] == Path(bench.__file__)
    with redirect_stdout(io.StringIO()) as printed:
        bench.main([*map(str, arguments[1:])])
    return printed.getvalue()


def no_compiler(module, **options):
    raise RuntimeError("there is no compiler")


def report_of(tiny, *more):
    with pretend_gpu():
        gpu.main(["--model", tiny["roberta"], "--limit", "120", "--epochs", "1", *more])
    assert os.listdir("out") == ["gpu.txt"]
    return Path("out/gpu.txt").read_text()


def test_every_part_runs_and_is_reported(tiny, monkeypatch, capsys):
    in_this_process(monkeypatch)
    monkeypatch.setattr(gpu, "run_python", run_here)
    monkeypatch.setattr(
        pairs, "time_rounds", lambda ours, theirs, _: [pairs.time_pair(ours, theirs, i) for i in (0, 1)]
    )
    monkeypatch.setattr(torch.nn.Module, "compile", no_compiler)
    report = report_of(tiny, "--minutes", "100")
    assert report.startswith("pretend GPU, cuda:0 in bf16") and "skipped" not in report
    assert report.count("in the paper on Amazon") == len(paper.TABLE_5)
    assert report.count("our speedup") == 8 and "polarities and scores" in report
    assert "torch.compile fails on finetune" in capsys.readouterr().err


def test_a_failed_part_and_missing_packages_are_noted_and_the_rest_goes_on(tiny, monkeypatch):
    def train(settings, out, runtime):
        if settings.method == "nfl-co":
            raise torch.OutOfMemoryError("full")
        out.mkdir()
        (out / "metrics.json").touch()
        return out, {"biased_accuracy": 0.5, "robust_accuracy": None}

    monkeypatch.setattr(gpu, "train", train)
    monkeypatch.setattr(gpu, "run_python", lambda *_: "timed")
    for module in ("pytest", "sklearn", "peft"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match="1"):
        report_of(tiny)
    report = Path("out/gpu.txt").read_text()
    assert all(f"for want of {modules}:" in report for modules in ("pytest, sklearn", "sklearn", "peft"))
    assert "FAILED with OutOfMemoryError: full" in report
    assert (report.count("50.0 / no rows"), report.count("timed")) == (5, 8)


def test_nothing_starts_once_the_time_is_up_and_that_is_no_success(tiny):
    with pytest.raises(SystemExit, match="1"):
        report_of(tiny, "--minutes", "1e-9")
    report = Path("out/gpu.txt").read_text()
    assert (report.count("its time ran out"), report.count("fine-tuning did not finish")) == (15, 2)


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    # The child sounds the alarm itself, and holds a pipe open for as long as it lives.
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    child = f"import os, signal; f = open('pipe', 'w'); os.kill({os.getpid()}, signal.SIGALRM); signal.pause()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    report = gpu.Report(tmp_path / "report.txt", 600)
    report.attempt("hanging", lambda: gpu.run_python("-c", parent), 1)
    report.attempt("failing", lambda: gpu.run_python("-c", "raise SystemExit('the cause')"), 1)
    os.set_blocking(pipe, True)
    assert os.read(pipe, 1) == b""
    os.close(pipe)
    assert all(words in report.path.read_text() for words in ("its time ran out", "exit code 1\nthe cause"))


def test_it_refuses_a_cpu_and_never_overwrites_a_report(refusal):
    assert "needs a CUDA GPU" in refusal(gpu, "--device", "cpu")
    Path("earlier.txt").write_text("kept")
    with pretend_gpu():
        assert "exists" in refusal(gpu, "--out", "earlier.txt")
    assert Path("earlier.txt").read_text() == "kept"


def test_a_part_that_runs_out_of_time_keeps_what_it_printed():
    report = gpu.Report(Path("report.txt"), seconds=600)
    script = "import os, signal, time; print('3 passed'); time.sleep(0.5);"
    script += "os.kill(os.getppid(), signal.SIGALRM); time.sleep(99)"
    assert not report.attempt("tests", lambda: gpu.run_python("-c", script), end=1)
    assert "time ran out" in (text := Path("report.txt").read_text()) and "3 passed" in text
