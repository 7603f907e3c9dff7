"""The saved state of an unfinished run, from which `--resume` goes on."""

import json
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from torch import Tensor

from nflkit.checkpoint import Pretrained
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.records import check_keys, check_record
from nflkit.tensors import check_values, checksum, read_metadata, read_tensors, write_tensors

STATE_FILE = "state.safetensors"
_CURE = "restore it, or delete it to start afresh"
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


class _Progress(TypedDict):
    step: int
    history: list[dict[str, Any]]
    loss_sum: float


class State(NamedTuple):
    progress: dict[str, Any]  # the step, the history, and the sum of this epoch's losses
    tensors: dict[str, Tensor]  # KIND/NAME, where KIND is weight, best, or one of AdamW's moments


def save_state(folder: Path, record: dict[str, Any], state: State) -> None:
    """`record` is what will become run.json."""
    tensors = {name: tensor.detach().cpu() for name, tensor in state.tensors.items()}
    progress = json.dumps(state.progress)
    metadata = {"run": json.dumps(record), "progress": progress, "checksum": checksum(tensors, progress)}
    with atomic(folder / STATE_FILE) as path:
        write_tensors(path, tensors, metadata)


def read_header(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A state's record and its progress, without its tensors."""
    path = folder / STATE_FILE
    try:
        metadata = read_metadata(path)
        record, progress = json.loads(metadata["run"]), json.loads(metadata["progress"])
    except (UserError, ValueError, KeyError) as error:
        raise UserError(f"{path} is truncated or damaged: {_CURE}") from error
    check_keys(path, progress, _Progress)
    return check_record(path, record), progress


def load_state(folder: Path, base: Pretrained) -> State | None:
    path = folder / STATE_FILE
    if not path.exists():
        return None
    (record, progress), metadata = read_header(folder), read_metadata(path)
    tensors = {name: tensor.clone() for name, tensor in read_tensors(path).items()}
    if "checksum" in metadata and metadata["checksum"] != checksum(tensors, metadata["progress"]):
        raise UserError(f"{path} is damaged, as its content does not match its checksum: {_CURE}")
    if record["format"] == 1:
        tensors = {_from_format_1(name, base): tensor for name, tensor in tensors.items()}
    for name, tensor in tensors.items():  # AdamW's moments are zero where no gradient has reached
        check_values(path, {name: tensor}, may_be_zero=name.startswith("exp_avg"))
    return State(progress, tensors)


def _from_format_1(key: str, base: Pretrained) -> str:
    kind, name = key.split("/")
    return f"{kind}/{base.stored_name('.'.join(_FORMAT_1_MODULES.get(part, part) for part in name.split('.')))}"
