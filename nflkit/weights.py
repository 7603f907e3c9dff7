"""Finding a pretrained model and its weights, which lie in one file or in shards."""

import re
from pathlib import Path

from nflkit.errors import UserError
from nflkit.hub import fetch, find, read_config

# The order decides a folder's hash, which its runs record.
_USUAL = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json")


def locate(name: str) -> str:
    """What --model means: a name on the Hub, or the absolute path of a folder or of an unusual weights file in one."""
    path = Path(name)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or path.suffix in (".safetensors", ".bin"):
            raise UserError(f"the model {name} is neither a folder nor a Hub name: check --model")
        return name
    folder = (path if path.is_dir() else path.parent).resolve()  # a file in the Hub's cache is a link out of its folder
    if (folder / "run.json").exists():
        raise UserError(f"{name} is a run, not a pretrained model: give it to --run, or export it with predict.py")
    if path.is_dir() or path.name == "config.json":
        return str(folder)
    if not path.name.endswith((".safetensors", ".bin", ".index.json")):
        raise UserError(f"{name} is not a .safetensors or .bin file: give --model the model's folder")
    for index in sorted(folder.glob("*.index.json")):
        if path.name in shards(index).values():  # one shard stands for them all
            path = index
    return str(folder if find(str(folder), None, *_USUAL) == folder / path.name else folder / path.name)


def main_file(name: str, revision: str | None) -> Path:
    """The file of weights, or the index of their shards."""
    return Path(name) if Path(name).is_absolute() and Path(name).is_file() else fetch(name, revision, *_USUAL)


def shards(index: Path) -> dict[str, str]:
    """Each tensor's name, and that of the file that holds it."""
    places = read_config(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise UserError(f"{index} does not list the model's shards: fetch it again")
    return places


def weight_files(name: str, revision: str | None) -> list[Path]:
    path = main_file(name, revision)
    if path.suffix != ".json":
        return [path]
    return [fetch(name, revision, shard) for shard in sorted(set(shards(path).values()))]
