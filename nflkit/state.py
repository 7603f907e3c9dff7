"""The saved state of an unfinished run, from which `--resume` goes on."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor

from nflkit.checkpoint import Pretrained
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.tensors import read_tensors, write_tensors

STATE_FILE = "state.safetensors"
# Format 1 named a state's tensors after the modules of its release. Later formats use the Hub's names.
_FORMAT_1_MODULES = {
    "words": "embeddings.words",
    "positions": "embeddings.positions",
    "types": "embeddings.token_types",
    "norm": "embeddings.norm",
    "query": "attention.query",
    "key": "attention.key",
    "value": "attention.value",
    "mix": "attention.output",
    "mix_norm": "attention_norm",
    "up": "feed_forward.intermediate",
    "down": "feed_forward.output",
    "down_norm": "feed_forward_norm",
}


class State(NamedTuple):
    progress: dict[str, Any]  # the step, the history, and the sum of this epoch's losses
    tensors: dict[str, Tensor]  # KIND/NAME, where KIND is weight, best, or one of AdamW's moments


def save_state(folder: Path, record: dict[str, Any], state: State) -> None:
    """`record` is what will become run.json."""
    with atomic(folder / STATE_FILE) as path:
        write_tensors(path, state.tensors, {"run": json.dumps(record), "progress": json.dumps(state.progress)})


def read_header(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A state's record and its progress, without its tensors."""
    path = folder / STATE_FILE
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["run"]), json.loads(file.metadata()["progress"])
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is truncated or damaged: restore it, or delete it to start afresh") from error


def load_state(folder: Path, base: Pretrained) -> State | None:
    if not (folder / STATE_FILE).exists():
        return None
    record, progress = read_header(folder)
    tensors = {name: tensor.clone() for name, tensor in read_tensors(folder / STATE_FILE).items()}
    if record["format"] == 1:
        tensors = {_from_format_1(name, base): tensor for name, tensor in tensors.items()}
    return State(progress, tensors)


def _from_format_1(key: str, base: Pretrained) -> str:
    kind, name = key.split("/")
    return f"{kind}/{base.stored_name('.'.join(_FORMAT_1_MODULES.get(part, part) for part in name.split('.')))}"
