"""Run every check and timing that needs a GPU, and write a Markdown report.

    python -m benchmarks.gpu_report --out gpu-report.md

With TensorRT, run `frontalize build` first: building the engines can take longer than the time limit.
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from sdk.common.atomic_files import write_atomically
from sdk.gpu.driver import get_gpu_count
from sdk.inference.availability import GPU_BACKENDS, is_backend_installed

REPOSITORY_ROOT = Path(__file__).parents[1]
# For all steps together.
TIMEOUT_SECONDS = 290
_FRONTALIZE = ["-c", "import sys, sdk.cli; sys.exit(sdk.cli.main())"]
_PYTEST = ["-m", "pytest", "-m", "gpu", "-q", "--tb=short"]


class StepResult(NamedTuple):
    title: str
    arguments: list[str]
    status: str
    duration_seconds: float
    output: str


def list_steps() -> dict[str, list[str]]:
    """Return the Python interpreter's arguments for each step, by title."""
    backends = ["cpu", *filter(is_backend_installed, GPU_BACKENDS)]
    return {
        "Environment": [*_FRONTALIZE, "doctor"],
        "Kernel tests": [*_PYTEST, "tests/kernels"],
        "Kernel timings": ["-m", "benchmarks.kernels"],
        "Backends against the CPU": [*_PYTEST, "tests/gpu"],
        "Call latency": [*_FRONTALIZE, "profile", "--backend", ",".join(backends)],
    }


def run_step(title: str, arguments: list[str], timeout_seconds: float) -> StepResult:
    start = time.monotonic()
    try:
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=REPOSITORY_ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout_seconds,
        )
        status = f"failed with exit status {process.returncode}" if process.returncode else "passed"
        output = process.stdout
    except subprocess.TimeoutExpired as error:
        status = "timed out"
        output = error.output or b""
    return StepResult(title, arguments, status, time.monotonic() - start, output.decode(errors="replace"))


def format_report(results: list[StepResult]) -> str:
    lines = ["# GPU report", "", "| step | result | seconds |", "| --- | --- | --- |"]
    lines += [f"| {result.title} | {result.status} | {result.duration_seconds:.0f} |" for result in results]
    for result in results:
        command = shlex.join(["python", *result.arguments])
        lines += ["", f"## {result.title}", "", "```", f"$ {command}", result.output.rstrip(), "```"]
    return "\n".join(lines) + "\n"


def write_report(steps: dict[str, list[str]], report_path: Path, timeout_seconds: float) -> bool:
    """Run `steps`, updating the report after each one. Return whether all passed within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    results = []
    for title, arguments in steps.items():
        results.append(run_step(title, arguments, max(0, deadline - time.monotonic())))
        print(f"{title}: {results[-1].status}", flush=True)
        write_atomically(report_path, format_report(results).encode())
    return all(result.status == "passed" for result in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--out", type=Path, default=Path("gpu-report.md"), help="default: gpu-report.md")
    report_path = parser.parse_args().out
    if not report_path.parent.is_dir():
        parser.error(f"the directory of --out {report_path} does not exist")
    if not get_gpu_count():
        sys.exit("CUDA finds no GPU. `frontalize doctor` gives the cause.")
    all_passed = write_report(list_steps(), report_path, TIMEOUT_SECONDS)
    print(f"Wrote {report_path}.")
    sys.exit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
