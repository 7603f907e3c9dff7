import ast
import importlib
import os
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

from conftest import ROOT, program_of

WALKTHROUGH = "tests/format-2/walkthrough.md"  # as it was released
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
    assert importlib.import_module("errors").UserError is importlib.import_module("nflkit.errors").UserError
    assert len(list(ROOT.glob("*.py"))) <= 13


def test_the_released_walkthrough_runs_from_a_checkout(tiny):
    names = {}
    exec(program_of(WALKTHROUGH, tiny["roberta"]), names)
    assert names["nearest"].ids.shape == (1, 5)


# A module imports only from its own place, and from those before it.
PLACES = [
    ("errors", "text", "files", "terminal", "settings", "encoder", "data", "nfl"),
    *[(name,) for name in ("tables", "models", "runtime", "runs", "shortcuts", "training", "reports", "cli")],
    ("train", "predictor", "audit", "neighbors", "predict", "api", "checkpoint", "tokenization")
    + ("series", "comparing", "compare_command", "compare"),
]


def imports_of(path, modules):
    """What a file imports when it runs, at its top or inside a function."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            found |= {
                f"{node.module}.{n.name}" if f"{node.module}.{n.name}" in modules else node.module for n in node.names
            }
    return found & set(modules)


def test_imports_point_one_way():
    modules = {f"nflkit.{path.stem}": path for path in ROOT.glob("*.py") if path.stem != "neighborhood"}
    for path in ROOT.glob("nflkit/**/*.py"):  # the package's files replace the root's aliases
        modules[".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")] = path
    del modules["nflkit"]
    imports = {name: imports_of(path, modules) for name, path in modules.items()}
    assert "nflkit.training.job" in TopologicalSorter(imports).static_order()  # a cycle raises an error
    rank = {name: i for i, place in enumerate(PLACES) for name in place}
    upwards = [(a, b) for a in imports for b in imports[a] if rank[b.split(".")[1]] > rank[a.split(".")[1]]]
    assert upwards == []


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
        assert getattr(importlib.import_module("nflkit." + module.replace("neighborhood", "neighbors")), name)
exec({walkthrough!r})
"""


def test_the_wheel_works_beside_a_users_own_data_and_train(tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    for name in ("data.py", "train.py"):
        Path(name).write_text("OWN = True")
    script = USER.format(model=tiny["roberta"], released=RELEASED, walkthrough=program_of(WALKTHROUGH, tiny["roberta"]))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
