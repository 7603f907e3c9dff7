"""Run folders and caches that were damaged, or edited by hand."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from conftest import PLANT, ROOT
from nflkit import speed, train
from nflkit.commands import predict
from nflkit.errors import UserError
from nflkit.files import read_metadata
from nflkit.predict import Predictor
from nflkit.recipe import make_recipe
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.training import run_folder, saved_state
from test_runs import interrupted

ODD_VALUES = (None, True, -1, 10**12, 1.5, "", "x", [], [1], ["x"], [[]], {}, {"x": None})


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("nfl-pt"), "run"))


@pytest.fixture
def resume(flags):
    return flags("nfl-pt", *PLANT, "--out", "run", "--resume")


def zero_the_last_number(path):
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))


def fill(path, value):
    """Write a well-formed file in which every number is `value`."""
    save_file(
        {name: torch.full(t.shape, value).to(t.dtype) for name, t in load_file(path).items()}, path, read_metadata(path)
    )


DAMAGES = [zero_the_last_number, lambda p: fill(p, 0), lambda p: fill(p, torch.nan), lambda p: os.truncate(p, 500)]


def edit(path, change):
    path.write_text(json.dumps(json.loads(path.read_text()) | change))


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_weights_are_named_by_every_use(run, resume, refusal, damage):
    damage(run / "weights.safetensors")
    for message in (refusal(predict, "--run", run, "text"), refusal(train, *resume)):
        assert "weights.safetensors is" in message and "damaged" in message


def test_a_damaged_state_is_not_resumed(resume, refusal, monkeypatch):
    interrupted(monkeypatch, resume)
    path = Path("run/state.safetensors")
    whole = path.read_bytes()
    for damage in DAMAGES:
        path.write_bytes(whole)
        damage(path)
        assert "damaged" in (message := refusal(train, *resume)) and "state.safetensors" in message


@pytest.mark.parametrize(("value", "cause"), [(0, "all zeros"), (torch.nan, "NaN")])
def test_a_folder_without_checksums_is_still_checked(value, cause):
    shutil.copytree(ROOT / "tests/format-1", ".", dirs_exist_ok=True)
    fill(Path("finetune/weights.safetensors"), value)
    fill(Path("stopped/state.safetensors"), value)
    with pytest.raises(UserError, match=f"weights.safetensors is damaged.*{cause}"):
        Predictor("finetune")
    with pytest.raises(UserError, match=f"state.safetensors is damaged.*{cause}"):
        saved_state.load(Path("stopped"), open_run("dfr").base)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_entry_is_made_again(damage):
    table = torch.arange(400.0).view(100, 4)
    speed.cached("key", lambda: table)
    damage(next(Path("cache").iterdir()))
    assert speed.cached("key", lambda: table).equal(table)
    assert speed.cached("key", lambda: pytest.fail("it was not kept")).equal(table)


def variants(content):
    """The object with each key left out, and with each odd value under each key."""
    for key in content:
        yield {other: value for other, value in content.items() if other != key}
        yield from (content | {key: value} for value in ODD_VALUES)


def test_no_edit_of_run_json_gives_anything_but_a_clear_error(run, monkeypatch):
    record, base = json.loads((run / "run.json").read_text()), open_run(run).base
    monkeypatch.setattr("nflkit.storage.run.open_model", lambda *_: base)  # "x" could be a name on the Hub
    working = 0
    for edited in [*ODD_VALUES, *variants(record), *(record | {"settings": s} for s in variants(record["settings"]))]:
        (run / "run.json").write_text(json.dumps(edited))
        with suppress(UserError):
            run_folder.RunFolder(run, make_recipe("nfl-pt"), Runtime())
        with suppress(UserError):
            working += Predictor(run, "cpu", "fp32")("a fine movie")[0]["label"] in record["labels"]
    assert working > len(record["settings"])  # most settings play no part in a prediction


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({"format": "2"}, {}, "Expected `int`, got `str` - at `$.format`"),
        ({"labels": ["same", "same"]}, {}, "different labels"),
        ({"model": None}, {}, "got `null` - at `$.model`"),
        ({}, {"method": "lora"}, "unknown method 'lora'"),
        ({}, {"epoch": 3}, "no setting 'epoch'"),
        ({}, {"plant": 3}, "plant=3 is not valid"),
        ({}, {"max_length": "64"}, "max_length='64' is not valid"),
    ],
)
def test_an_edit_is_named_on_opening_and_on_resuming(run, resume, refusal, change, settings, cause):
    edit(run / "run.json", change | {"settings": json.loads((run / "run.json").read_text())["settings"] | settings})
    for message in (refusal(predict, "--run", run, "text"), refusal(train, *resume)):
        assert "run.json" in message and cause in message


def test_harmless_edits_change_nothing(run, tiny):
    before = Predictor(run, "cpu", "fp32")("a fine movie")
    edit(run / "run.json", {"model": str(Path(shutil.copytree(tiny["roberta"], "moved")).resolve()), "note": "ours"})
    (run / "run.json").write_text((run / "run.json").read_text(), encoding="utf-8-sig")
    assert Predictor(run, "cpu", "fp32")("a fine movie") == before


def test_edited_metrics_or_words_give_a_clear_error(run, resume, refusal):
    opened = open_run(run)
    metrics = opened.metrics
    for change, cause in (({"accuracy": "high"}, "$.accuracy"), ({"groups": [{"word": "x"}]}, "$.groups")):
        (run / "metrics.json").write_text(json.dumps(metrics | change))
        assert "metrics.json is damaged" in (message := refusal(train, *resume)) and cause in message
    for words in ([], {"a": 3}, {"a": {}}, {"a": {"positive": "3"}}, {"a": {"positive": -3}}, {"a": {"neutral": 3}}):
        (run / "words.json").write_text(json.dumps(words))
        with pytest.raises(UserError, match="words.json"):
            opened.memory()
