"""A file that keeps each measurement as a line of JSON, so that tables outlive the run folders behind them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nflkit.errors import UserError


class Ledger:
    """Several processes may share one, as each only appends whole lines."""

    def __init__(self, path: Path, machine: str) -> None:
        self.path, self.machine = path, machine
        self.machines_used: set[str] = set()

    def _entries(self) -> list[dict[str, Any]]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except json.JSONDecodeError as error:
            raise UserError(f"{self.path} has a line that is not JSON: remove it, or give another --ledger") from error

    def remember(self, name: str, inputs: dict[str, Any], measure: Callable[[], Any]) -> Any:
        """The result on record for this name and these inputs. If there is none, it is measured and recorded."""
        inputs = json.loads(json.dumps(inputs))  # as the file would give them back
        entry = next((e for e in self._entries() if (e["name"], e["inputs"]) == (name, inputs)), None)
        if entry is None:
            entry = {"name": name, "inputs": inputs, "machine": self.machine, "result": measure()}
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
        self.machines_used.add(entry["machine"])
        return entry["result"]
