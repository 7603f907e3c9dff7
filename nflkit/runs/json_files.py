"""Reading a run's JSON files. People edit them by hand, so every value is checked before it is used."""

import json
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from nflkit.errors import UserError
from nflkit.runs.upgrade import FORMAT, upgraded
from nflkit.settings import METHODS, NAMES, Settings

STATE_FILE = "state.safetensors"  # only an unfinished run has it
_MOST_PROMPTS = 100_000

# A shape gives the type of each key that we read, and a file may have others. A key that ends in ? may be absent.
Shape = dict[str, Any]
_RECORD: Shape = {"format": int, "model": str, "revision": str, "labels": list[str], "settings": dict[str, Any]}
_RECORD |= {"data_hash": str, "columns_hash?": str, "weights_hash?": str, "cancelled?": dict[str, str] | None}
_RECORD |= {"favoured?": dict[str, list[str]], "first_errors?": list[int], "sides?": list[str], "flags?": list[str]}
_METRICS: Shape = {
    "accuracy": float,
    **dict.fromkeys(("biased_accuracy", "robust_accuracy", "gap", "worst_group_accuracy", "macro_f1?"), float | None),
    "groups": [{"word": str, "label": str, "count": int, "accuracy": float}],
    "cancelled": list[str],
    "history?": list[dict[str, Any]],
    "per_class?": GenericAlias(dict, (str, {"precision": float, "recall": float, "f1": float, "count": int})),
    "confusion?": list[list[int]] | None,
    "missing_groups?": [{"word": str, "label": str}],
    "stress?": [{"feature": str, "removed": float | None, "inserted": float | None}],
    "checks?": [{"feature": str, "verdict": str, "reason": str, "advice": str}],
}
_ROWS: Shape = {"label_rows": list[int], "texts": list[str], "sides": list[dict[str, dict[str, int]]]}
_ROWS |= {"production": dict[str, list[float]]}


def read(folder: Path, name: str) -> dict[str, Any]:
    """One of a finished run's JSON files, in today's format."""

    def as_written(name: str) -> dict[str, Any]:
        path = folder / name
        content = _read(path)
        if name == "run.json":
            return check_record(path, content)
        check_keys(path, content, {"metrics.json": _METRICS, "rows.json": _ROWS}.get(name, {}))
        for word, count in content.items() if name == "words.json" else ():
            if not _fits(count, dict[str, int]) or min(count.values(), default=0) < 1:
                raise edited(path, f'"{word}" cannot have the counts {_shown(count)}')
        return content

    return upgraded(name, as_written)


def check_record(path: Path, record: Any) -> dict[str, Any]:
    version = record.get("format") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{path.parent} has run format {version}, which is newer than this release: upgrade")
    check_keys(path, record, _RECORD)
    if record["format"] < 1:
        raise edited(path, f"there is no format {version}")
    if len(record["labels"]) < 2 or len(set(record["labels"])) < len(record["labels"]):
        raise edited(path, '"labels" must name two or more different labels')
    _check_settings(path, upgraded("run.json", lambda _: record)["settings"])
    return record


def _check_settings(path: Path, saved: dict[str, Any]) -> None:
    """An absent setting is fine, since its default stands in for it."""
    types = get_type_hints(Settings)
    for name, value in saved.items():
        if name not in NAMES:
            raise edited(path, f'there is no setting "{name}" in this release')
        if not _fits(value, types[name]):
            raise edited(path, f'the setting "{name}" cannot be {_shown(value)}')
    if saved.get("method") not in METHODS:
        raise edited(path, f'the setting "method" must be one of {", ".join(METHODS)}')
    # These decide which classifier is built.
    if saved.get("head", "roberta") not in ("roberta", "linear"):
        raise edited(path, 'the setting "head" must be roberta or linear')
    if saved["method"] == "nfl-pt" and not 1 <= saved.get("prompts", 1) <= _MOST_PROMPTS:
        raise edited(path, f'the setting "prompts" cannot be {saved["prompts"]}')


def check_keys(path: Path, content: Any, shape: Shape) -> None:
    if fault := _fault(content, shape):
        raise edited(path, fault)


def edited(path: Path, fault: str) -> UserError:
    return UserError(f"{path} is damaged, as {fault}: undo the edit, or restore it from a whole copy")


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # from bytes, it also takes the byte order mark that Notepad adds
    except (OSError, ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UserError(f"{path} is missing, truncated or damaged{where}: restore it from a whole copy") from error


def _fault(content: Any, shape: Shape) -> str | None:
    if not isinstance(content, dict):
        return "it must hold a JSON object"
    for name, kind in shape.items():
        key = name.removesuffix("?")
        if key in content and not _fits(content[key], kind):
            return f'"{key}" cannot be {_shown(content[key])}'
        if key not in content and key == name:
            return f'"{key}" is missing'
    return None


def _fits(value: Any, kind: Any) -> bool:
    """Whether a value from JSON has this type. JSON keeps a tuple as a list."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        return any(_fits(value, part) for part in parts)
    if origin in (list, tuple):
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    if isinstance(kind, list):  # of objects, which all have one shape
        return isinstance(value, list) and all(_fits(item, kind[0]) for item in value)
    if isinstance(kind, dict):
        return _fault(value, kind) is None
    if kind is float:
        return type(value) in (int, float)
    if kind is bool:
        return value in (False, True)  # or 0 and 1, which a program may have given
    return type(value) is kind if kind in (str, int, NoneType) else True


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."
