"""The runs of a comparison: each system's recipe and folder for each seed."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nflkit import nfl
from nflkit.errors import import_extra
from nflkit.recipe import Recipe, is_used, make_recipe, variant_of


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def _folder_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40]


def default_folder(shared: Mapping[str, Any], title: str, digest: str) -> Path:
    """The same rows and flags find their runs again, and others get a folder of their own."""
    flags = sorted((name, value) for name, value in shared.items() if name not in ("data", "test"))
    return Path("out/compare") / f"{_folder_name(Path(title).stem) or 'data'}-{_short_hash((flags, digest))}"


def plan(out: Path, system: str, shared: Mapping[str, Any], own: Mapping[str, Any], seed: int) -> dict[Path, Recipe]:
    """The system's run, after any run that it starts from."""
    method = own["method"]
    name = _folder_name(system)
    if system != method:  # other flags could give the same name
        name += f"-{_short_hash(system)}"
    given = {name: value for name, value in shared.items() if is_used(name, method)}
    if nfl.VARIANTS[variant_of(method)].trains == "prompts":  # they need a hundred times the encoder's learning rate
        given.pop("lr", None)
    earlier = {}
    if method == "dfr":
        import_extra("sklearn", "paper")
        earlier = plan(out, "finetune", shared, {"method": "finetune"}, seed)
        given |= {"run": next(iter(earlier)), "model": shared.get("model")}
    return earlier | {out / name / f"seed-{seed}": make_recipe(**given | dict(own), seed=seed)}
