"""What the scripts share: closed pipes, files that replace others, commands to copy, and advice on memory."""

import errno
import itertools
import json
import logging
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from conftest import ROOT
from nflkit import neighbors, terminal, train
from nflkit.commands import audit, cli, predict
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.predict import Predictor
from nflkit.runs import open_run

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")


@pytest.fixture
def close_reader(monkeypatch):
    """Make "stdout" or "stderr" a pipe whose reader has left, as `head -1` does."""
    pipes = []

    def close(name):
        reader, writer = os.pipe()
        os.close(reader)
        pipes.append(os.fdopen(writer, "w", buffering=1))
        monkeypatch.setattr(sys, name, pipes[-1])

    yield close
    monkeypatch.undo()
    for pipe in pipes:
        pipe.close()


def test_a_run_is_saved_though_nobody_reads_its_notes(flags, trained, close_reader):
    expected = open_run(trained("nfl-f")).metrics
    close_reader("stdout")
    close_reader("stderr")
    train.main(flags("nfl-f", "--plant", "book=positive", "movie=negative", "--out", "run"))
    assert open_run("run").metrics == expected


def test_a_plot_is_drawn_though_nobody_reads_the_table(tiny, close_reader):
    close_reader("stdout")
    neighbors.main(["--token", "book", "--model", tiny["bert"], "--k", "5", "--plot", "plot.png"])
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_predict_stops_once_nobody_reads_its_only_result(trained, close_reader, monkeypatch):
    run, counter = trained("nfl-f"), itertools.count(1)
    result = {"text": "toy", "label": "a", "probabilities": {"a": 1.0}}
    monkeypatch.setattr(Predictor, "stream", lambda _, texts: (result for _ in zip(texts, counter, strict=False)))
    close_reader("stdout")
    predict.main(["--run", str(run), *["toy"] * 100])
    assert next(counter) < 5


SCRIPT = """
import logging, pathlib
from nflkit import UserError, train
from nflkit.commands import cli
from nflkit.speed import progress_bar
with cli.as_script(train.Parser("")):
    with progress_bar("working", 2, " steps") as bar:
        bar.refresh()
    for _ in range(5000):
        print("a result")
    logging.getLogger("nfl").info("a note")
    pathlib.Path({done!r}).write_text("done")
    raise UserError("a mistake")
"""


def test_closed_pipes_change_neither_the_work_nor_the_exit_code(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    script = SCRIPT.format(done=str(tmp_path / "done"))
    code = subprocess.run([sys.executable, "-c", script], cwd=ROOT, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert (code, Path("done").read_text()) == (2, "done")


def test_a_script_gives_the_streams_and_the_logger_back():
    before = sys.stdout, sys.stderr, list(logging.getLogger("nfl").handlers)
    with pytest.raises(SystemExit), cli.as_script(train.Parser("")):
        raise UserError("a mistake")
    assert (sys.stdout, sys.stderr, logging.getLogger("nfl").handlers) == before


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@posix_only
@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o444])
def test_replaced_predictions_keep_their_permissions(trained, output, permissions):
    output(predict, "--run", trained("nfl-f"), "toy", "--out", "o.json")
    os.chmod("o.json", permissions)
    os.utime("o.json", (0, 0))
    output(predict, "--run", trained("nfl-f"), "pan", "--out", "o.json")
    assert json.loads(Path("o.json").read_text())[0]["text"] == "pan"
    assert mode("o.json") == permissions
    assert os.path.getmtime("o.json") > 0


@posix_only
def test_a_private_file_is_private_while_it_is_written():
    Path("secret").touch(0o600)
    with atomic(Path("secret")) as path:
        path.write_text("new")
        assert mode(path.parent) == 0o700


@pytest.fixture
def windows_replace(monkeypatch):
    """os.replace as on Windows, where the target may not be a folder."""
    replace = os.replace

    def replace_no_folder(source, target):
        if os.path.isdir(target):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_no_folder)


def test_export_into_an_empty_folder_works_on_windows(trained, output, windows_replace):
    Path("model").mkdir(0o700)
    before = mode("model")
    output(predict, "--run", trained("nfl-f"), "--export", "model")
    assert json.loads(Path("model/config.json").read_text())["id2label"] == {"0": "negative", "1": "positive"}
    assert mode("model") == before


def test_a_folder_that_was_filled_meanwhile_is_kept(windows_replace):
    Path("model").mkdir()
    with pytest.raises(UserError, match="cannot write model"), atomic(Path("model")) as path:
        path.mkdir()
        Path("model/notes").write_text("mine")
    assert [str(path) for path in Path().rglob("*")] == ["model", os.path.join("model", "notes")]


@pytest.mark.parametrize(
    ("argument", "on_windows", "on_unix"),
    [
        ("--run", "--run", "--run"),
        (r"C:\out\nfl-cp", r"C:\out\nfl-cp", r"'C:\out\nfl-cp'"),
        ("a fine book", '"a fine book"', "'a fine book'"),
        ("it's", '"it\'s"', "'it'\"'\"'s'"),
        ("a&b", '"a&b"', "'a&b'"),
        ('15" screen', '"15"" screen"', "'15\" screen'"),
        ("my runs\\", '"my runs\\\\"', "'my runs\\'"),
        ("", '""', "''"),
    ],
)
def test_a_command_is_quoted_for_the_users_shell(monkeypatch, argument, on_windows, on_unix):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    for platform, quoted in (("win32", on_windows), ("linux", on_unix)):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            command = terminal.command("predict", argument)
        assert command == f"python predict.py {quoted}"


@pytest.mark.parametrize("script", [train, neighbors, predict, audit])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_advice_on_memory_names_only_the_scripts_own_flags(script, error, capsys):
    parser = script.make_parser()
    with pytest.raises(SystemExit, match="2"), cli.as_script(parser):
        raise error
    named = set(re.findall(r"--[\w-]+", capsys.readouterr().err))
    assert "--device" in named
    assert named <= set(re.findall(r"--[\w-]+", parser.format_help()))
    assert ("--batch-size" in named) == (script is train)
