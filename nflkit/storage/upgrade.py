"""Run folders of earlier formats, and those of the reference. They are upgraded as they are read."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from nflkit.tables.column_choice import Columns
from nflkit.tables.columns import USUAL
from nflkit.tables.reading import each, last
from nflkit.train import FORMAT

if TYPE_CHECKING:
    from nflkit.storage.records import Record

# Format 1 named a saved state's tensors after the modules that it had: {their name then: their name now}
_MODULES = {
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
_UNHEEDED = ["added_tokens_decoder", "truncation_side"]  # in tokenizer_config.json


def record(written: "Record", is_of_reference: bool, began_before_format_3: bool) -> "Record":
    """Change the content of a run.json into today's."""
    settings = written.settings
    if is_of_reference:
        settings["ignored_tokenizer_options"] = _UNHEEDED
        written.columns = Columns(("text",), None, "label")
    if written.format < 4:
        _to_format_4(settings, written.format, written.format < 3 or began_before_format_3)
        written.columns_hash = None
    if written.format < 5:
        _to_format_5(settings)
        written.columns = _columns(settings, written.sides)
    written.format = FORMAT
    return written


def _to_format_4(settings: dict[str, Any], version: int, heeded_no_casing: bool) -> None:
    """These runs split their rows at random, read single texts, and heeded less of tokenizer_config.json."""
    settings.pop("release", None)
    settings["paper_split"] = True
    settings["pair_column"] = "none"
    settings["ignored_tokenizer_options"] = _UNHEEDED + (
        ["do_lower_case", "tokenizer_class"] if heeded_no_casing else []
    )
    if settings.get("preset") == "practical-1":
        settings["preset"] = "practical"
    if settings.get("method") == "dfr":
        settings["head"] = "linear"
    if version == 1 and settings.get("debias"):
        settings["debias_by"] = "expert"


def _to_format_5(settings: dict[str, Any]) -> None:
    """These runs had their own splitter and hash of the rows, and gave one encoding to all their files."""
    settings["format_4_split"] = True
    others = [name for role in ("test", "validation", "production") for name in each(settings.get(role))]
    if encoding := settings.get("encoding"):
        settings["encoding"] = [encoding, *(f"{name}={encoding}" for name in others)]


def _columns(settings: dict[str, Any], sides: list[str]) -> Columns:
    """They kept only the columns that flags named. A label was named because a usual column may be another task's."""
    label = last(settings.get("label_column"))
    others = tuple(name for name in USUAL["label"][1:] if name != label) if label else ()
    text = each(settings.get("text_column")) or sides[:1]
    return Columns(tuple(text), sides[1] if len(sides) == 2 else None, label, others)


def state_of_format_1(tensors: dict[str, Tensor], stored_name: Callable[[str], str]) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in tensors.items():
        kind, name = key.split("/")
        renamed[f"{kind}/{stored_name('.'.join(_MODULES.get(module, module) for module in name.split('.')))}"] = tensor
    return renamed
