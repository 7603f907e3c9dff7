"""What our web pages share. They have no script and load nothing, and all of the user's text is escaped."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.terminal import log, printable

_START = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="nfl-{}">\n'
_STYLE = """
:root { color-scheme: light dark; --line: #8884 }
body { font: 16px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin: 0 }
details { border: 1px solid var(--line); border-radius: 6px; margin: 0.6rem 0; padding: 0.5rem 1rem }
summary { cursor: pointer }
.quiet { opacity: 0.72 }
table { border-collapse: collapse; width: 100% }
th, td { border-top: 1px solid var(--line); padding: 0.3rem 0.6rem 0.3rem 0; text-align: start; vertical-align: top }
th { font-weight: normal; opacity: 0.72 }
"""


def check_target(path: Path, kind: str = "results") -> None:
    """Refuse, before the work starts, a file that is not an earlier page of this kind."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report {path}: the report is a web page, so name it like {kind}.html")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"cannot write {path}, as {folder} is no folder that you may write to: choose another --report")
    mark = f'content="nfl-{kind}"'.encode()
    if path.exists() and (path.is_dir() or mark not in path.read_bytes()[: 2 * len(_START)]):
        raise UserError(f"{path} exists and is not an earlier report of this kind: choose another --report")


def write(path: Path, kind: str, title: str, style: str, parts: Iterable[str]) -> None:
    head = [
        _START.format(kind)
        + """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{text(title)}</title>\n<style>{_STYLE}{style}</style>",
    ]
    with atomic(path) as written:
        written.write_text("\n".join([*head, *parts, "</html>\n"]), encoding="utf-8")
    log.info(f"wrote {path}")


def text(value: object) -> str:
    return escape(printable(str(value).replace("\n", " ")))


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header. In a notebook, these classes keep MathJax from reading $...$ as a formula."""
    header = "".join(f"<th>{text(cell)}</th>" for cell in rows[0])
    body = ["".join(f'<td dir="auto">{text(cell)}</td>' for cell in row) for row in rows[1:]]
    lines = "\n".join(f"<tr>{cells}</tr>" for cells in (header, *body))
    return f'<table class="tex2jax_ignore mathjax_ignore">\n{lines}\n</table>'
