import ast
import importlib
import os
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

from conftest import ROOT

RELEASED = {
    "data": ["plant"],
    "encoder": ["attend"],
    "errors": ["UserError"],
    "neighborhood": ["Analysis", "Space", "search", "spurious_score", "detect"],
    "neighbors": ["main"],
    "nfl": ["Classifier", "Objective", "output_penalty", "parameter_penalty"],
    "predict": ["Predictor", "main"],
    "runs": ["open_run"],
    "runtime": ["Runtime"],
    "settings": ["make_settings"],
    "train": ["train", "dfr_settings", "main"],
}


def test_the_released_names_import_from_a_checkout():
    for module, names in RELEASED.items():
        assert all(callable(getattr(importlib.import_module(module), name)) for name in names)
    assert importlib.import_module("errors") is importlib.import_module("nflkit.errors")
    assert len(list(ROOT.glob("*.py"))) <= 12


def test_imports_point_one_way():
    imports = {}
    for path in [*ROOT.glob("*.py"), *ROOT.glob("nflkit/*.py")]:  # the package's files replace the root's aliases
        found = [node for node in ast.parse(path.read_text(encoding="utf-8")).body if isinstance(node, ast.ImportFrom)]
        imports[path.stem] = {node.module.split(".")[1] for node in found if node.module.startswith("nflkit.")}
        imports[path.stem] |= {name.name for node in found if node.module == "nflkit" for name in node.names}
    assert "train" in TopologicalSorter(imports).static_order()  # a cycle raises an error
    for module, above in {"settings": "readers", "checkpoint": "readers", "cache": "runs", "plots": "runs"}.items():
        assert above not in imports[module]
    assert "nfl" not in imports["runtime"]


USER = """
import data, train, nflkit
assert data.OWN and train.OWN and "site" in nflkit.__file__
run = nflkit.fit("demo", method="nfl-pt", model={model!r}, limit=60, epochs=1)
assert nflkit.Predictor(run)("fine")[0]["label"] and nflkit.find_neighbors("book", run, k=3)

import importlib, sys
del sys.modules["data"], sys.modules["train"], sys.path[0]  # and now without the user's files
for module, names in {released!r}.items():
    for name in names:
        assert getattr(importlib.import_module(module), name).__module__.startswith("nflkit.")
"""


def test_the_wheel_works_beside_a_users_own_data_and_train(tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    for name in ("data.py", "train.py"):
        Path(name).write_text("OWN = True")
    script = USER.format(model=tiny["roberta"], released=RELEASED)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
