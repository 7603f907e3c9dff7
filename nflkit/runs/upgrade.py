"""Run folders of earlier formats. They are upgraded as they are read, so no other module knows of them."""

from collections.abc import Callable
from typing import Any

from nflkit.runs.word_counts import label_totals

FORMAT = 4
# Format 1 named a saved state's tensors after the modules that it had: {their name then: their name now}
_MODULES = {"words": "embeddings.words", "positions": "embeddings.positions", "types": "embeddings.token_types"}
_MODULES |= {"norm": "embeddings.norm", "query": "attention.query", "key": "attention.key", "value": "attention.value"}
_MODULES |= {"mix": "attention.output", "mix_norm": "attention_norm", "up": "feed_forward.intermediate"}
_MODULES |= {"down": "feed_forward.output", "down_norm": "feed_forward_norm"}


def upgraded(name: str, read: Callable[[str], Any], stored_name: Callable[[str], str] = str) -> Any:
    """The content of a run's file in today's format. `read` gives any of its files as it was written.

    The tensors of a saved state also need the base model's `stored_name`.
    """
    record = read("run.json")
    version = record["format"]
    if version == FORMAT:
        return read(name)
    if name == "run.json":
        # These runs split their rows at random, read single texts, and heeded less of tokenizer_config.json.
        ignored = ["added_tokens_decoder", "truncation_side"]
        if version < 3 or "begun_before_format_3" in record:
            ignored += ["do_lower_case", "tokenizer_class"]
        settings = {key: value for key, value in record["settings"].items() if key != "release"}
        settings |= {"paper_split": True, "pair_column": "none", "ignored_tokenizer_options": ignored}
        settings |= {"preset": "practical"} if settings.get("preset") == "practical-1" else {}
        settings |= {"head": "linear"} if settings.get("method") == "dfr" else {}
        settings |= {"debias_by": "expert"} if version == 1 and settings.get("debias") else {}
        kept = {key: value for key, value in record.items() if key not in ("columns_hash", "begun_before_format_3")}
        added: dict[str, Any] = {"cancelled": None, "favoured": {}, "sides": [], "flags": [], "machine": None}
        return added | kept | {"format": FORMAT, "settings": settings}
    if name == "metrics.json":
        metrics = read(name)
        unmeasured = dict.fromkeys(("macro_f1", "confusion", "roc_auc", "calibration_error", "production"))
        empty: dict[str, Any] = {key: [] for key in ("missing_groups", "breaking", "stress", "checks", "thresholds")}
        return unmeasured | empty | {"per_class": {}} | metrics
    if name == "rows.json":  # the labels' shares of all words are the nearest thing to their shares of the rows
        totals = label_totals(read("words.json"))
        return {"label_rows": [totals[label] for label in record["labels"]], "texts": [], "sides": [], "production": {}}
    if name == "state.safetensors" and version == 1:
        parts = ((*key.split("/"), tensor) for key, tensor in read(name).items())
        return {
            f"{kind}/{stored_name('.'.join(_MODULES.get(m, m) for m in old.split('.')))}": t for kind, old, t in parts
        }
    return read(name)
