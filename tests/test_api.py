import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import nflkit
from conftest import ROOT, metrics_of, reviews
from nflkit import Predictor, UserError, neighbors
from nflkit.commands import audit

TEXTS, LABELS = map(list, zip(*reviews(240, 1), strict=True))
FORMS = {
    "path": lambda path: (Path(path),),
    "two lists": lambda _: (TEXTS, LABELS),
    "a pair of lists": lambda _: ((TEXTS, LABELS),),
    "a list of pairs": lambda _: (reviews(240, 1),),
    "records": lambda _: ([{"text": text, "label": label} for text, label in reviews(240, 1)],),
    "dict": lambda _: ({"label": LABELS, "Review": TEXTS},),
    "DataFrame": lambda path: (pd.read_csv(path).set_axis(range(240, 0, -1)),),
    "two Series": lambda _: (pd.Series([*TEXTS, None, "a"], dtype="string"), pd.Series([*LABELS, "x", pd.NA])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_trains_as_the_script_does(tiny, files, trained, form):
    expected, before = metrics_of(trained("nfl-f")), torch.get_rng_state()
    options = {"model": Path(tiny["roberta"]), "epochs": 3, "precision": "fp32"}
    options |= {"plant": ["book=positive", "movie=negative"], "test": pd.read_csv(files[1]), "device": "cpu"}
    run = nflkit.fit(*FORMS[form](files[0]), method="nfl-f", **options)
    assert run.metrics == expected
    assert torch.get_rng_state().equal(before)
    assert Predictor(run)("a great toy")[0]["label"] in run.labels


def test_a_predictor_labels_a_tables_texts_and_never_its_column_names(trained, files):
    predict = Predictor(trained("nfl-f"))
    expected = predict(["a great toy", "", "dull"])
    columns = {"id": [1, 2, 3], "text": ["a great toy", None, "dull"]}
    for table in (columns, pd.DataFrame(columns), pd.DataFrame(columns)["text"]):
        assert predict(table) == expected
    assert predict({"body": ["a great toy", "", "dull"]}, text_column="body") == expected
    assert len(predict(Path(files[1]))) == 80
    with pytest.raises(UserError, match="no text column"):
        predict({"id": [1], "remark": ["dull"]})


def test_the_finders_give_what_the_scripts_print(tiny, files, trained, output):
    run = trained("finetune")
    printed = output(neighbors, "--token", "book", "--run", run, "--k", 5, "--json")
    assert nflkit.find_neighbors("book", run, k=5) == json.loads(printed)
    printed = output(audit, files[0], "--model", tiny["bert"], "--plant", "toy=positive", "--json")
    assert nflkit.find_shortcuts(files[0], model=tiny["bert"], plant="toy=positive") == json.loads(printed)


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        ((TEXTS,), {}, "no labels"),
        ((TEXTS, LABELS[1:]), {}, "differ in their number of rows"),
        (("a text", "a label"), {}, "must be a list"),
        ((TEXTS, LABELS), {"epoch": 2}, "no setting 'epoch'"),
    ],
)
def test_mistakes_are_named(arguments, keywords, cause):
    with pytest.raises(UserError, match=cause):
        nflkit.fit(*arguments, **keywords)


HOST = """
import csv, ctypes, logging, multiprocessing, os, random, signal, sys, threading
import numpy, torch
def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    loggers = [(log.level, list(log.handlers)) for log in map(logging.getLogger, (None, "nfl"))]
    seeds = torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()
    others = csv.field_size_limit(), multiprocessing.get_start_method(True), threading.active_count()
    return handlers, loggers, seeds, others, dict(os.environ), torch.get_num_threads(), torch.is_grad_enabled()
before, libraries = state(), []
sys.addaudithook(lambda event, arguments: libraries.append(arguments) if event == "ctypes.dlsym" else None)
from nflkit import Predictor
from nflkit import find_neighbors
from nflkit import find_shortcuts
from nflkit import fit
assert Predictor(sys.argv[1], "cpu")({"text": ["a great toy"]})[0]["label"]
assert [(old, new) for old, new in zip(before, state()) if old != new] == []
assert "mallopt" not in str(libraries) and not {"pandas", "transformers"} & set(sys.modules)
"""


def test_importing_and_predicting_change_nothing_in_the_host(trained):
    done = subprocess.run([sys.executable, "-c", HOST, trained("nfl-pt")], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
