"""A model's files, from a folder or from the Hugging Face Hub."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nflkit.errors import UserError

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_log = logging.getLogger("nfl")


def fetch(name: str, revision: str | None, *filenames: str) -> Path:
    """The first of these files that the model has."""
    if (path := find(name, revision, *filenames)) is None:
        raise UserError(
            f"the model {name} has no {' or '.join(filenames)}: save it and its tokenizer with save_pretrained"
        )
    return path


def find(name: str, revision: str | None, *filenames: str) -> Path | None:
    """The same, or None. `name` is on the Hub, or the absolute path of a folder or of a file in one."""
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
                with _showing_waits():
                    return Path(hub.hf_hub_download(name, filename, revision=revision))
            except hub.errors.EntryNotFoundError as error:
                if isinstance(error, hub.errors.LocalEntryNotFoundError):  # not absent: out of reach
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


def _explain(error: BaseException) -> str:
    """The cause of a failed download, and its cure."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        return f", which is gated: accept its terms on its page on the Hub, then {_LOG_IN}"
    if isinstance(error, RepositoryNotFoundError):
        return f", which is private or does not exist: check its name, or {_LOG_IN}"
    response = getattr(error, "response", None)
    if response is None:  # the client wraps some errors in one of its own
        response = getattr(error.__cause__, "response", None)
    if response is not None and response.status_code == 429:
        seconds = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
        seconds = seconds or re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
        wait = f"{seconds[1]} seconds" if seconds else "a few minutes"
        return f" because of the Hub's rate limit: try again in {wait}, or {_LOG_IN}"
    return f" ({type(error).__name__}): check its name and the network, or give --model a local folder"


@contextmanager
def _showing_waits() -> Iterator[None]:
    """The Hub's client sleeps through a rate limit, and says so only in its own log, which the scripts keep quiet."""
    client_log = logging.getLogger("huggingface_hub.utils._http")
    own_level, shown_level = client_log.level, client_log.getEffectiveLevel()

    def pass_on(record: logging.LogRecord) -> bool:
        if wait := re.match(r"Rate limited\. Waiting (\d+)", record.getMessage()):
            _log.warning(f"the Hub's rate limit is reached, so the download waits {wait[1]} seconds")
            return False
        return record.levelno >= shown_level

    client_log.addFilter(pass_on)
    client_log.setLevel(min(shown_level, logging.WARNING))
    try:
        yield
    finally:
        client_log.setLevel(own_level)
        client_log.removeFilter(pass_on)
