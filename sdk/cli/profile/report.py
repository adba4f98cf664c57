"""Formatting and saving the results of `frontalize profile`. A `run` is an item of `runs` in the JSON report."""

import json
from pathlib import Path
from typing import Any

from sdk.common.atomic_files import write_atomically
from sdk.common.tracing import CALL_STAGE
from sdk.profiler import format_stage_table, get_stage_sort_key

REPORT_FORMAT_VERSION = 1
# The key in a run, its label and its format specification.
_SUMMARY_FIELDS = (
    ("frames_per_second", "frames per second", ".1f"),
    ("faces_per_frame", "faces per frame", ".1f"),
    ("dropped", "frames dropped", "d"),
    ("cold_start_ms", "cold start ms", ".0f"),
    ("peak_memory_mb", "peak memory MB", ".0f"),
)
_SENSOR_FIELDS = (("power_w", "power W"), ("temperature_c", "temperature C"))
_COLUMN_WIDTH = 22


def format_machine_info(machine_info: dict[str, Any]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in machine_info.items() if value)


def format_run_title(run: dict[str, Any]) -> str:
    return f"{run['method']} on {run['backend']}"


def format_run_report(run: dict[str, Any]) -> str:
    heading = f"{format_run_title(run)}: {run['source']}, {run['width']} x {run['height']}"
    summary = ", ".join(
        f"{label} {run[key]:{format_spec}}" for key, label, format_spec in _SUMMARY_FIELDS if run[key] is not None
    )
    lines = [heading, format_stage_table(run["stages"] | {"latency": run["latency"]}), summary]
    for key, label in _SENSOR_FIELDS:
        if run[key]:
            readings = (f"{name} {values['mean']:.1f}/{values['max']:.1f}" for name, values in run[key].items())
            lines.append(f"{label}, mean/max: {', '.join(readings)}")
    return "\n".join(lines)


def format_budget_verdict(run: dict[str, Any], budget_ms: float) -> str:
    return (
        f"{'PASS' if run['within_budget'] else 'FAIL'}: {format_run_title(run)}, {run['source']}: p99 latency "
        f"{run['latency']['p99']:.2f} ms, budget {budget_ms:g} ms, {run['faces_per_frame']:.1f} faces per frame"
    )


def format_comparison_table(runs: list[dict[str, Any]]) -> str:
    """Format a table with one column per run: each stage's median, the p99 times and the summary fields."""

    def format_row(label: str, values: list[Any], format_spec: str) -> str:
        cells = ("-" if value is None else format(value, format_spec) for value in values)
        return f"{label:26}" + "".join(f"{cell:>{_COLUMN_WIDTH}}" for cell in cells)

    def get_statistic_by_run(stage: str, statistic: str) -> list[float | None]:
        return [run["stages"].get(stage, {}).get(statistic) for run in runs]

    stages = sorted({stage for run in runs for stage in run["stages"]}, key=get_stage_sort_key)
    lines = [format_row("median ms", [format_run_title(run) for run in runs], "")]
    if len({run["source"] for run in runs}) > 1:
        lines.append(format_row("source", [run["source"][2 - _COLUMN_WIDTH :] for run in runs], ""))
    lines += [format_row(stage, get_statistic_by_run(stage, "median"), ".2f") for stage in stages]
    lines.append(format_row(f"{CALL_STAGE}, p99", get_statistic_by_run(CALL_STAGE, "p99"), ".2f"))
    lines.append(format_row("latency, p99", [run["latency"]["p99"] for run in runs], ".2f"))
    for key, label, format_spec in _SUMMARY_FIELDS:
        if any(run[key] is not None for run in runs):
            lines.append(format_row(label, [run[key] for run in runs], format_spec))
    return "\n".join(lines)


def write_json(path: Path, contents: dict[str, Any], indent: int | None = None) -> None:
    write_atomically(path, (json.dumps(contents, indent=indent) + "\n").encode())
