"""Train several systems with several seeds, and say which to use. Repeat a stopped command to go on.

python compare.py tickets.csv --test later.csv --report comparison.html
python compare.py tickets.csv --systems finetune jtt afr "finetune --debias column:site" --watch column:site
"""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from nflkit.commands import cli, flags
from nflkit.comparing.results import Comparison
from nflkit.comparing.systems import SYSTEMS, compare_systems
from nflkit.errors import UserError
from nflkit.recipe import DATA_NAMES, SEEDS, flag, is_used, methods
from nflkit.reports import pages
from nflkit.rows.sources import Tables
from nflkit.runtime import Runtime
from nflkit.terminal import log

_OF_ALL_SYSTEMS = (*DATA_NAMES, "seed", "out", "resume", "run", "start", "device", "precision", "cuda_graphs")


def parse_system(system: str) -> dict[str, Any]:
    """The flags in a system such as "finetune --debias auto". Quotes work as in a shell, and a backslash stays."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"the system {system!r}: {message}")

    lexer = shlex.shlex(system, posix=True)
    lexer.whitespace_split = True
    lexer.escape = lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        refuse("a quote is not closed")
    if not words or words[0] not in methods():
        refuse(f"it must start with one of {', '.join(methods())}")
    parser = flags.training_parser()
    parser.error = refuse  # type: ignore[method-assign]
    parser.set_defaults(device=None, precision=None)
    given = parser.given(["--method", *words])
    if shared := [name for name in given if name in _OF_ALL_SYSTEMS]:
        refuse(f"{flag(shared[0])} cannot differ between systems")
    if unused := [name for name in given if not is_used(name, words[0])]:
        log.warning(f"--method {words[0]} makes no use of {', '.join(map(flag, unused))}")
    return given


def compare(
    shared: dict[str, Any],
    systems: Sequence[str] | None,
    seeds: Sequence[int],
    out: str | Path | None,
    report: str | Path | None,
    runtime: Runtime,
    tables: Tables,
) -> Comparison:
    if report:
        pages.check_target(Path(report))
    own_flags = None if systems is None else {" ".join(system.split()): parse_system(system) for system in systems}
    comparison = compare_systems(shared, own_flags, seeds, out, runtime, tables)
    if report:
        comparison.write_report(report)
    return comparison


def make_parser() -> flags.Parser:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("data", nargs="?", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    add(
        "--systems",
        **flags.MANY,
        metavar="SYSTEM",
        help="methods, each in quotes with any flags of its own; the first is the baseline\n"
        f"(default: {shlex.join(SYSTEMS)})",
    )
    add("--seeds", **flags.MANY, type=int, metavar="N", help=f"default: {' '.join(map(str, SEEDS))}")
    flags.add_model_and_production(parser)
    add("--report", type=Path, metavar="FILE.html", help="also write a page with charts and the worst mistakes")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--out", metavar="FOLDER", help="for the runs (default: one in out/compare, named after the data and flags)")
    flags.add_shared(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    if unknown := parser.parse_known_intermixed_args(argv)[1]:
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}: a system's own flags go inside its quotes,"
            ' as in --systems finetune "finetune --debias auto"'
        )
    given = parser.given(argv)
    if "data" not in given:
        parser.error("give a labelled file, or the name of a data set")
    with cli.as_script(parser):
        runtime = flags.take_runtime(given)
        seeds = given.pop("seeds", SEEDS)
        page, as_json, out, systems = (given.pop(name, None) for name in ("report", "json", "out", "systems"))
        comparison = compare(given, systems, seeds, out, page, runtime, Tables())
        if as_json:
            log.info(" ".join(comparison.verdict))
        print(json.dumps(comparison, indent=2) if as_json else comparison)
