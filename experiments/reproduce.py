"""Rerun the paper's tables and the README's, as Markdown. Finished runs are skipped, and stopped ones go on.

python experiments/reproduce.py                        the paper's, at its scale: needs a GPU
python experiments/reproduce.py table5 --quick         one of them, at a scale for two CPU cores
python experiments/reproduce.py table4 --amazon train.csv test.csv
python experiments/reproduce.py answers natural pairs shifts --files $DATA
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import paper_tables
import readme_tables
import shift_tables
from nflkit.commands import cli, flags
from nflkit.errors import UserError
from nflkit.recipe import SEEDS
from nflkit.train import PRESETS
from study import Study, markdown

_OF_OWN_FILES = (*readme_tables.TABLES, shift_tables.shifts)
_TABLES = {table.__name__: table for table in (*paper_tables.TABLES, paper_tables.demo, *_OF_OWN_FILES)}
_QUICK: dict[str, Any] = {"preset": "practical", "seeds": [0], "limit": 2000, "max_length": 64}


def make_parser() -> flags.Parser:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help=f"{', '.join(_TABLES)}\n(default: the paper's)")
    add("--out", type=Path, default=Path("out/paper"), help="for the runs and the tables (default: out/paper)")
    for name in paper_tables.NATURAL:
        add(f"--{name}", nargs=2, metavar=("TRAIN", "TEST"), help="local files in place of the download")
    add("--files", type=Path, metavar="DATA", help="the folder with the files of the README's tables")
    add("--data", **flags.MANY, metavar="NAME", help="only these data sets or cases of a table")
    add("--systems", **flags.MANY, metavar="NAME", help="only these systems")
    add("--seeds", **flags.MANY, type=int, metavar="N", help="default: the paper's three")
    add("--quick", action="store_true", help="the practical preset and one seed, on 2,000 rows of 64 tokens")
    add = parser.add_argument_group("as in train.py, for every run").add_argument
    add("--preset", choices=list(PRESETS), help="default for the paper's tables: paper")
    add("--model", metavar="NAME|FOLDER", help="default for the README's tables: all-MiniLM-L6-v2")
    for name in ("--limit", "--max-length", "--epochs", "--batch-size"):
        add(name, type=int, metavar="N")
    add("--lr", type=float, metavar="X", help="NFL-F and NFL-PT keep their own rate and batch size")
    add("--no-cuda-graphs", action="store_false", dest="cuda_graphs", default=None)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given = parser.given(argv)
    with cli.as_script(parser):
        given = (_QUICK if given.pop("quick", False) else {}) | given
        names = given.pop("tables", None) or [table.__name__ for table in paper_tables.TABLES]
        if unknown := [name for name in names if name not in _TABLES]:
            raise UserError(f"there is no table {unknown[0]}: choose from {', '.join(_TABLES)}")
        if "files" not in given and any(_TABLES[name] in _OF_OWN_FILES for name in names):
            raise UserError("the README's tables need --files: experiments/README.md lists what that folder holds")
        files = {name: given.pop(name) for name in (*paper_tables.NATURAL, "files") if name in given}
        runtime = flags.take_runtime(given)
        only = (given.pop("data", None), given.pop("systems", None))
        study = Study(given.pop("out"), runtime, given.pop("seeds", SEEDS), files, *only, given)
        for name in names:
            section = f"## {_TABLES[name].__doc__}\n\n{markdown(list(_TABLES[name](study)))}\n"
            print(section)
            study.out.mkdir(parents=True, exist_ok=True)
            note = f"Seeds: {', '.join(map(str, study.seeds))}. On {runtime}. Other settings: {given or 'none'}."
            (study.out / f"{name}.md").write_text(f"{section}\n{note}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
