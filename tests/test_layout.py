import ast
import os
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

from conftest import MINILM, PLANT, ROOT, program_of, real_model

WALKTHROUGH = "tests/format-3/walkthrough.md"  # as it was released
RELEASED = {
    "data": ["plant"],
    "encoder": ["attend"],
    "errors": ["UserError"],
    "neighbors": ["Analysis", "Space", "search", "spurious_score", "detect"],
    "nfl": ["Classifier", "Objective", "output_penalty", "parameter_penalty"],
    "predict": ["Predictor"],
    "runs": ["open_run"],
    "runtime": ["Runtime"],
    "settings": ["make_settings"],
    "train": ["train", "dfr_settings", "fit", "parameter_groups"],
}


def test_the_released_walkthrough_runs_from_a_checkout(tiny):
    real_model(MINILM)
    names = {}
    exec(program_of(WALKTHROUGH, tiny["roberta"]), names)
    assert names["nearest"].ids.shape == (1, 5)


def test_the_root_has_the_lesson_and_three_scripts():
    names = {path.stem for path in ROOT.glob("*.py")}
    assert names == {"data", "encoder", "nfl", "train", "neighbors", "audit", "compare", "predict"}


def test_the_papers_path_imports_none_of_the_audit(flags):
    script = "import sys, train, neighbors; train.main(sys.argv[1:]); assert 'nflkit.shortcuts' not in sys.modules"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script, *flags("nfl-pt", *PLANT)], env=environment, check=True)


# A module imports only from its own place, and from those before it.
PLACES = [
    ("errors", "text", "files", "terminal", "settings", "thresholds", "metrics", "packing", "encoder", "data", "nfl"),
    *[(name,) for name in ("tables", "models", "runtime", "runs", "features", "shortcuts", "training", "reports")],
    ("cli", "flags", "neighbor_flags", "train", "neighbors", "predictor"),
    ("comparing",),
    ("audit", "predict", "api", "compare"),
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
    modules = {f"nflkit.{path.stem}": path for path in ROOT.glob("*.py")}
    for path in ROOT.glob("nflkit/**/*.py"):
        modules[".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")] = path
    del modules["nflkit"]
    imports = {name: imports_of(path, modules) for name, path in modules.items()}
    assert "nflkit.training.rows" in TopologicalSorter(imports).static_order()  # a cycle raises an error
    rank = {name: i for i, place in enumerate(PLACES) for name in place}
    upwards = [(a, b) for a in imports for b in imports[a] if rank[b.split(".")[1]] > rank[a.split(".")[1]]]
    assert upwards == []


USER = """
import data, train, nflkit
assert data.OWN and train.OWN and "site" in nflkit.__file__
run = nflkit.fit("demo", method="nfl-pt", model={model!r}, limit=60, epochs=1)
assert nflkit.Predictor(run)("fine")[0]["label"] and nflkit.find_neighbors("book", run, k=3)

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
    script = USER.format(model=tiny["roberta"], released=RELEASED)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
