"""The file that a stopped training goes on from. Its tensors are named KIND/NAME, as in `weight/prompts`."""

import json
from pathlib import Path
from typing import Any

from msgspec import Struct
from torch import Tensor

from nflkit.errors import UserError
from nflkit.files import atomic, check_values, checksum, read_metadata, read_tensors, write_tensors
from nflkit.models.checkpoint import Pretrained
from nflkit.storage import records, upgrade
from nflkit.storage.records import STATE_FILE, Record

_CURE = "restore it, or delete it to start afresh"


class Position(Struct):
    step: int
    history: list[dict[str, Any]]
    loss_sum: float  # over this epoch's steps


def save(folder: Path, record: Record, position: Position, tensors: dict[str, Tensor]) -> None:
    tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    text = json.dumps(records.as_json(position))
    metadata = {"run": json.dumps(records.as_json(record)), "progress": text, "checksum": checksum(tensors, text)}
    with atomic(folder / STATE_FILE) as path:
        write_tensors(path, tensors, metadata)


def _header(path: Path) -> tuple[Any, Position]:
    """What will become run.json, as it was written, and the position."""
    try:
        metadata = read_metadata(path)
        record = json.loads(metadata["run"])
        position = json.loads(metadata["progress"])
    except (UserError, ValueError, KeyError) as error:
        raise UserError(f"{path} is truncated or damaged: {_CURE}") from error
    return record, records.as_type(path, position, Position)


def read_record(folder: Path) -> Record:
    return records.read_record(folder / STATE_FILE, _header(folder / STATE_FILE)[0])


def load(folder: Path, base: Pretrained) -> tuple[Position, dict[str, Tensor]] | None:
    path = folder / STATE_FILE
    if not path.exists():
        return None
    record, position = _header(path)
    metadata = read_metadata(path)
    tensors = {name: tensor.clone() for name, tensor in read_tensors(path).items()}
    if "checksum" in metadata and metadata["checksum"] != checksum(tensors, metadata["progress"]):
        raise UserError(f"{path} is damaged, as its content does not match its checksum: {_CURE}")
    for name, tensor in tensors.items():  # AdamW's moments are zero where no gradient has reached
        check_values(path, {name: tensor}, may_be_zero=name.startswith("exp_avg"))
    return position, upgrade.state_of_format_1(tensors, base.stored_name) if record["format"] == 1 else tensors
