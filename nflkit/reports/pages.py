"""Blocks as a web page, or inside a notebook. A page has no script and loads nothing, and jinja2 escapes all text."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.reports.blocks import Block
from nflkit.terminal import log
from nflkit.train import printable


def check_target(path: Path, kind: str = "results") -> None:
    """Refuse, before the work starts, a file that is not an earlier page of this kind."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report {path}: the report is a web page, so name it like {kind}.html")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"cannot write {path}, as {folder} is no folder that you may write to: choose another --report")
    if path.exists() and (path.is_dir() or f'content="nfl-{kind}"'.encode() not in path.read_bytes()[:200]):
        raise UserError(f"{path} exists and is not an earlier report of this kind: choose another --report")


def write(path: Path, kind: str, title: str, headline: str, blocks: Sequence[Block]) -> None:
    check_target(path, kind)
    page = _templates().get_template("page.html").render(kind=kind, title=title, headline=headline, blocks=blocks)
    with atomic(path) as written:
        written.write_text(page, encoding="utf-8")
    log.info(f"wrote {path}")


def in_notebook(blocks: Sequence[Block]) -> str:
    return _templates().get_template("blocks.html").module.show(blocks)


@cache
def _templates() -> Any:
    import jinja2  # few commands need it

    def shown(value: object) -> object:
        return printable(value.replace("\n", " ")) if type(value) is str else value

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(loader=loader, autoescape=True, finalize=shown, trim_blocks=True, lstrip_blocks=True)
    templates.filters["kind"] = lambda block: type(block).__name__
    templates.filters["percent"] = "{:.1%}".format
    return templates
