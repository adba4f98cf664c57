"""`frontalize profile`: measure the latency of each stage, for one or more methods and backends."""

import argparse
import itertools
import math
import sys
from pathlib import Path
from typing import Any

from sdk.cli.common.options import add_frontalizer_options, add_rotation_and_recognizer_options
from sdk.cli.profile.machine import collect_machine_info
from sdk.cli.profile.measurement import Configuration, Measurement, measure_in_subprocess
from sdk.cli.profile.report import (
    REPORT_FORMAT_VERSION,
    format_budget_verdict,
    format_comparison_table,
    format_machine_info,
    format_run_report,
    format_run_title,
    write_json,
)
from sdk.cli.profile.synthetic_video import MAX_FACE_COUNT
from sdk.common.validation import validate_integer
from sdk.errors import Error

_MAX_FRAME_COUNT = 10**7


def add_subcommand(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser("profile", help="measure the latency of each stage", description=__doc__)
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="images, videos or cameras to run concurrently (default: a synthetic 720p video)",
    )
    parser.add_argument(
        "--faces",
        dest="face_counts",
        metavar="N,...",
        help="comma-separated numbers of faces in the synthetic video to compare (default: 1)",
    )
    parser.add_argument(
        "--budget",
        dest="budget_ms",
        type=float,
        metavar="MS",
        help="exit with status 1 if the p99 latency of any run exceeds this many milliseconds",
    )
    parser.add_argument(
        "--frames", dest="frame_count", type=int, default=300, metavar="N", help="frames to measure (default: 300)"
    )
    parser.add_argument(
        "--warm-up",
        dest="warm_up_count",
        type=int,
        default=20,
        metavar="N",
        help="frames to run before measuring (default: 20)",
    )
    for name, default in (("method", "ffwm"), ("backend", "auto")):
        help_text = f"comma-separated {name}s to compare (default: {default})"
        parser.add_argument(f"--{name}", dest=f"{name}s", default=default, help=help_text)
    parser.add_argument("--threads", type=int, metavar="N", help="number of threads for each network")
    add_frontalizer_options(parser)
    add_rotation_and_recognizer_options(parser)
    parser.add_argument("--json", dest="report_path", type=Path, metavar="FILE", help="write the report as JSON")
    parser.add_argument(
        "--trace", dest="trace_path", type=Path, metavar="FILE", help="write every span, for ui.perfetto.dev"
    )
    parser.set_defaults(action=profile_configurations)


def profile_configurations(
    sources: list[str],
    face_counts: str | None,
    budget_ms: float | None,
    frame_count: int,
    warm_up_count: int,
    methods: str,
    backends: str,
    report_path: Path | None,
    trace_path: Path | None,
    **frontalizer_options: Any,
) -> int:
    """Profile each combination of the comma-separated `methods`, `backends` and `face_counts`.

    Return 1 if only some succeeded, or if a run exceeded `budget_ms`.
    """
    validate_integer("--frames", frame_count, 1, _MAX_FRAME_COUNT)
    validate_integer("--warm-up", warm_up_count, 0, _MAX_FRAME_COUNT)
    if budget_ms is not None and not 0 < budget_ms < math.inf:
        raise Error(f"--budget must be a positive number of milliseconds, not {budget_ms}.")
    _validate_output_paths(
        output_paths=[path for path in (report_path, trace_path) if path],
        input_paths=[*sources, *(value for value in frontalizer_options.values() if isinstance(value, Path))],
    )
    source_groups = _create_source_groups(sources, face_counts)
    configurations = [
        Configuration(
            source_group,
            frame_count,
            warm_up_count,
            frontalizer_options | {"method": method.strip(), "backend": backend.strip()},
        )
        for method, backend, source_group in itertools.product(methods.split(","), backends.split(","), source_groups)
    ]
    machine_info = collect_machine_info()
    print(format_machine_info(machine_info))
    runs, trace_events = _measure_configurations(configurations)
    if not runs:
        raise Error(f"Every combination of --method {methods} and --backend {backends} failed.")
    if len(runs) > 1:
        print(f"\n{format_comparison_table(runs)}")
    for run in runs:
        run["within_budget"] = None if budget_ms is None else run["latency"]["p99"] <= budget_ms
    if budget_ms is not None:
        print("", *(format_budget_verdict(run, budget_ms) for run in runs), sep="\n")
    if report_path:
        report = {"format": REPORT_FORMAT_VERSION, "machine": machine_info, "budget_ms": budget_ms, "runs": runs}
        write_json(report_path, report, indent=1)
    if trace_path:
        write_json(trace_path, {"traceEvents": trace_events})
    has_failure = len(runs) < sum(len(configuration.sources) for configuration in configurations)
    return int(has_failure or any(run["within_budget"] is False for run in runs))


def _create_source_groups(sources: list[str], face_counts: str | None) -> list[list[str] | list[int]]:
    """Return each value of `Configuration.sources` to measure."""
    if sources:
        if face_counts is not None:
            raise Error("--faces sets the number of faces in the synthetic video, so it cannot be used with a source.")
        return [sources]
    counts = [count.strip() for count in ("1" if face_counts is None else face_counts).split(",")]
    return [
        [validate_integer("--faces", int(count) if count.isdecimal() else count, 0, MAX_FACE_COUNT)] for count in counts
    ]


def _measure_configurations(configurations: list[Configuration]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Print and return the runs, and return their trace events. One of several configurations may fail."""
    runs = []
    trace_events = []
    for index, configuration in enumerate(configurations):
        try:
            measurements = measure_in_subprocess(configuration)
        except Error as error:
            if len(configurations) == 1:
                raise
            print(f"{format_run_title(configuration.frontalizer_options)}: {error}", file=sys.stderr)
            continue
        for process_id, measurement in enumerate(measurements, 1 + index * len(measurements)):
            runs.append(measurement.run)
            trace_events += _label_trace_events(measurement, process_id)
            print(f"\n{format_run_report(measurement.run)}")
    return runs, trace_events


def _label_trace_events(measurement: Measurement, process_id: int) -> list[dict[str, Any]]:
    name = f"{format_run_title(measurement.run)}: {measurement.run['source']}"
    name_event = {"ph": "M", "name": "process_name", "args": {"name": name}}
    return [event | {"pid": process_id} for event in (*measurement.trace_events, name_event)]


def _validate_output_paths(output_paths: list[Path], input_paths: list[str | Path]) -> None:
    resolved_paths = [Path(path).resolve() for path in (*output_paths, *input_paths)]
    for path in output_paths:
        if resolved_paths.count(path.resolve()) > 1:
            raise Error("--json, --trace and the inputs must be different files.")
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"Cannot write {path}: --json and --trace require a file path in an existing directory.")
