import ast
import importlib
import os
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

from conftest import ROOT

DOCUMENTED = {
    "data": ["plant"],
    "encoder": ["attend", "pack", "load"],
    "errors": ["UserError"],
    "neighbors": ["Analysis", "Space", "search", "spurious_score", "detect"],
    "nfl": ["Classifier", "Objective", "output_penalty", "parameter_penalty"],
    "predict": ["Predictor"],
    "runs": ["open_run"],
    "runtime": ["Runtime"],
    "train": ["fit", "hyperparameters", "parameter_groups"],
}
REFERENCE = ("data", "encoder", "nfl", "speed", "train", "neighbors")


def test_the_root_has_the_reference_and_three_scripts():
    assert {path.stem for path in ROOT.glob("*.py")} == {*REFERENCE, "audit", "compare", "predict"}


def test_in_a_checkout_a_root_file_and_the_packages_module_are_one():
    assert all(importlib.import_module(name) is importlib.import_module(f"nflkit.{name}") for name in REFERENCE)


# A module imports only from its own place, and from those before it.
PLACES = [
    *REFERENCE,
    *("errors", "terminal", "text", "files", "thresholds", "intervals", "runtime"),
    *("tables", "rows", "models", "recipe", "storage", "features", "shortcuts", "judging", "reports", "training"),
    *("comparing", "predict", "commands", "keywords", "runs", "api"),
]
DOORS = [("nflkit.train", "nflkit.commands.train"), ("nflkit.neighbors", "nflkit.commands.neighbors")]


def imports_of(path, modules):
    """What a file imports when it runs, at its top or inside a function."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            assert "nflkit" not in ast.unparse(node), f"{path} hides an import in a call"
        if isinstance(node, ast.Import):
            assert all(not name.name.startswith("nflkit") for name in node.names), f"{path} can call anything"
        if isinstance(node, ast.ImportFrom) and node.module == "nflkit":
            assert all(f"nflkit.{name.name}" in modules for name in node.names), f"{path} calls the front door"
        if isinstance(node, ast.ImportFrom):
            found |= {
                f"{node.module}.{n.name}" if f"{node.module}.{n.name}" in modules else node.module for n in node.names
            }
    return found & set(modules)


def test_imports_and_calls_point_one_way():
    modules = {f"nflkit.{name}": ROOT / f"{name}.py" for name in REFERENCE}
    for path in ROOT.glob("nflkit/**/*.py"):
        modules[".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")] = path
    del modules["nflkit"]
    imports = {name: imports_of(path, modules) for name, path in modules.items()}
    for script, toolkit in DOORS:
        imports[script].remove(toolkit)
    assert "nflkit.training.rows" in TopologicalSorter(imports).static_order()  # a cycle raises an error
    rank = {name: PLACES.index(name.split(".")[1]) for name in modules}
    assert [(name, other) for name in imports for other in imports[name] if rank[other] > rank[name]] == []


USER = """
import data, train, nflkit
assert data.OWN and train.OWN and "site" in nflkit.__file__
run = nflkit.fit("demo", method="nfl-pt", model={model!r}, limit=60, epochs=1)
assert nflkit.Predictor(run)("fine")[0]["label"] and nflkit.find_neighbors("book", run, k=3)
run.evaluate("demo").write_report("page.html")

import importlib
for module, names in {released!r}.items():
    assert all(callable(getattr(importlib.import_module("nflkit." + module), name)) for name in names)
"""


def test_the_wheel_works_beside_a_users_own_data_and_train(tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    assert [name for name in os.listdir("site") if not name.endswith(".dist-info")] == ["nflkit"]
    for name in ("data.py", "train.py"):
        Path(name).write_text("OWN = True")
    script = USER.format(model=tiny["roberta"], released=DOCUMENTED)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
