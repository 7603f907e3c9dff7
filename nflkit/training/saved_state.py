"""The file that a stopped training goes on from. Its tensors are named KIND/NAME, as in `weight/prompts`."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from nflkit.errors import UserError
from nflkit.files import atomic, check_values, checksum, read_metadata, read_tensors, write_tensors
from nflkit.models.checkpoint import Pretrained
from nflkit.runs.json_files import STATE_FILE, check_keys, check_record
from nflkit.runs.upgrade import upgraded

_CURE = "restore it, or delete it to start afresh"


def save(folder: Path, record: dict[str, Any], progress: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """`record` is what will become run.json. `progress` has the step, the history and this epoch's sum of losses."""
    tensors, text = {name: tensor.detach().cpu() for name, tensor in tensors.items()}, json.dumps(progress)
    with atomic(folder / STATE_FILE) as path:
        write_tensors(path, tensors, {"run": json.dumps(record), "progress": text, "checksum": checksum(tensors, text)})


def _header(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        metadata = read_metadata(path)
        record, progress = json.loads(metadata["run"]), json.loads(metadata["progress"])
    except (UserError, ValueError, KeyError) as error:
        raise UserError(f"{path} is truncated or damaged: {_CURE}") from error
    check_keys(path, progress, {"step": int, "history": list[dict[str, Any]], "loss_sum": float})
    return check_record(path, record), progress


def read_record(folder: Path) -> dict[str, Any]:
    return upgraded("run.json", lambda _: _header(folder / STATE_FILE)[0])


def load(folder: Path, base: Pretrained) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """The progress and the tensors."""
    if not (path := folder / STATE_FILE).exists():
        return None
    (record, progress), metadata = _header(path), read_metadata(path)
    tensors = {name: tensor.clone() for name, tensor in read_tensors(path).items()}
    if "checksum" in metadata and metadata["checksum"] != checksum(tensors, metadata["progress"]):
        raise UserError(f"{path} is damaged, as its content does not match its checksum: {_CURE}")
    for name, tensor in tensors.items():  # AdamW's moments are zero where no gradient has reached
        check_values(path, {name: tensor}, may_be_zero=name.startswith("exp_avg"))
    return progress, upgraded(STATE_FILE, {"run.json": record, STATE_FILE: tensors}.__getitem__, base.stored_name)
