"""The benchmark's results, as tables for the terminal."""

from typing import Any

from nflkit import terminal

Results = list[dict[str, Any]]


def _ratio(result: dict[str, Any]) -> list[object]:
    interval = "{:.2f} to {:.2f}".format(*result["interval"]) if result["interval"] else ""
    return [f"{result['speedup']:.2f}", interval, result["pairs"]]


def _both(result: dict[str, Any], key: str, form: str, unit: float = 1) -> str:
    return f"{result['ours'][key] / unit:{form}} / {result[key] / unit:{form}}"


def speedups(results: Results, matmul_peak: float) -> str:
    rows: list[list[object]] = [["task", "peer", "our speedup", "95% interval", "pairs"]]
    rows[0] += ["examples/s", "peak GB", "start-up s", "of matmul peak"]
    for r in results:
        cells = [_both(r, "examples_per_second", ".1f"), _both(r, "peak_gb", ".2f"), _both(r, "startup_seconds", ".1f")]
        cells.append(_both(r, "operations_per_second", ".0%", matmul_peak))
        rows.append([r["task"], "best, compiled" if r.get("compiled") else r["peer"], *_ratio(r), *cells])
    note = f"Two figures are ours / the peer's. The matmul peak is {matmul_peak / 1e9:,.0f} GFLOP/s."
    return f"{terminal.table(rows)}\n{note}"


def gains(results: Results) -> str:
    header = ["trick", "task", "gain", "95% interval", "pairs", "peak GB with / without"]
    return terminal.table([header, *([r["trick"], r["task"], *_ratio(r), _both(r, "peak_gb", ".2f")] for r in results)])


def profiles(results: Results) -> str:
    rows = [["seconds", *(f"{r['task']}, {r['contender']}" for r in results)]]
    rows += [[kind, *(f"{r['seconds'][kind]:.2f}" for r in results)] for kind in results[0]["seconds"]]
    return terminal.table([*rows, ["all", *(f"{sum(r['seconds'].values()):.2f}" for r in results)]])
