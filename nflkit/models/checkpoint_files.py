"""Finding a pretrained model's files, in a folder or on the Hugging Face Hub. Its weights may lie in shards."""

import json
import re
from pathlib import Path
from typing import Any

from nflkit.errors import UserError

_LOG_IN = "log in with `hf auth login` (in older releases `huggingface-cli login`) or set HF_TOKEN"
# The order decides a folder's hash, which its runs record.
_USUAL = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json")


def fetch(name: str, revision: str | None, *filenames: str) -> Path:
    """The first of these files that the model has."""
    if (path := find(name, revision, *filenames)) is None:
        raise UserError(
            f"the model {name} has no {' or '.join(filenames)}: save it and its tokenizer with save_pretrained"
        )
    return path


def find(name: str, revision: str | None, *filenames: str, optional: bool = False) -> Path | None:
    """The same, or None. `name` is on the Hub, or the absolute path of a folder or of a file in one.

    With no network, an optional file of a cached model counts as absent. After a server's error it never does.
    """
    if Path(name).is_absolute():
        folder = Path(name).parent if Path(name).is_file() else Path(name)
        return next((folder / filename for filename in filenames if (folder / filename).is_file()), None)

    import huggingface_hub as hub

    try:
        cached = {filename: hub.try_to_load_from_cache(name, filename, revision=revision) for filename in filenames}
        for path in cached.values():
            if isinstance(path, str):
                return Path(path)
        for filename in filenames:
            if cached[filename] is not None:  # the cache remembers that the model lacks this file
                continue
            try:
                return Path(hub.hf_hub_download(name, filename, revision=revision))
            except hub.errors.EntryNotFoundError as error:
                is_cached = any(isinstance(hub.try_to_load_from_cache(name, f, revision=revision), str) for f in _USUAL)
                is_offline = _response(error) is None and (is_cached or hub.constants.HF_HUB_OFFLINE)
                is_absent = is_offline or getattr(_response(error), "status_code", None) == 404  # as a mirror says it
                if isinstance(error, hub.errors.LocalEntryNotFoundError) and not (optional and is_absent):
                    raise
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"cannot download the model {name}{_explain(error)}") from error
    return None


def read_config(path: Path) -> dict[str, Any]:
    """One of a model's JSON files."""
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is truncated or damaged ({error}): fetch it again") from error


def _response(error: BaseException) -> Any:
    """The server's answer, if there was one. The client wraps some errors in one of its own."""
    return getattr(error, "response", getattr(error.__cause__, "response", None))


def _explain(error: BaseException) -> str:
    """The cause of a failed download, and its cure."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        return f", which is gated: accept its terms on its page on the Hub, then {_LOG_IN}"
    if isinstance(error, RepositoryNotFoundError):
        return f", which is private or does not exist: check its name, or {_LOG_IN}"
    if (response := _response(error)) is not None and response.status_code >= 500:
        return f", as the Hub answers with the error {response.status_code}: try again later"
    if response is not None and response.status_code == 429:
        seconds = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
        seconds = seconds or re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
        wait = f"{seconds[1]} seconds" if seconds else "a few minutes"
        return f" because of the Hub's rate limit: try again in {wait}, or {_LOG_IN}"
    return f" ({type(error).__name__}): check its name and the network, or give --model a local folder"


def locate(name: str) -> str:
    """What --model means: a name on the Hub, or the absolute path of a folder or of an unusual weights file in one."""
    path = Path(name)
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or path.suffix in (".safetensors", ".bin"):
            raise UserError(f"the model {name} is neither a folder nor a Hub name: check --model")
        return name
    folder = (path if path.is_dir() else path.parent).resolve()  # a file in the Hub's cache is a link out of its folder
    if (folder / "run.json").exists():
        raise UserError(f"{name} is a run, not a pretrained model: to go on from it, give it to train.py as --from")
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
