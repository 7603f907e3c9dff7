"""From a Python caller's keywords to the flags of a command."""

from typing import Any

from nflkit.errors import UserError
from nflkit.recipe import names_of
from nflkit.rows.sources import Tables
from nflkit.storage.run import Run
from nflkit.tables.in_memory import as_sources
from nflkit.tables.reading import Reading
from nflkit.tables.table import Table

_OF_EVERY_COMMAND = (*names_of(Reading), "group_column", "split_column", "device", "precision")


def given_flags(tables: Tables, data: str | Table | None, keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that are not None, with every set of rows as a name. `tables` gets those that are in memory."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if data is not None:
        given["data"] = tables.hold(data, "data")
    for role in ("test", "validation", "production"):
        if role in given:
            sources = as_sources(given.pop(role), needs_labels=role != "production")
            if sources:
                given[role] = [tables.hold(source, f"{role} data") for source in sources]
    return given


def with_folders(given: dict[str, Any]) -> dict[str, Any]:
    """Wherever a flag takes a run's folder, a keyword also takes the run."""
    return {name: value.folder if isinstance(value, Run) else value for name, value in given.items()}


def only(keywords: dict[str, Any], *names: str) -> None:
    if unknown := sorted(set(keywords) - {*names, *_OF_EVERY_COMMAND}):
        raise UserError(f"there is no option {unknown[0]!r}: the options are the script's flags, such as text_column")
