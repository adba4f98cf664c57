"""Export a checkpoint to ONNX, and check the result against PyTorch."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from sdk.cli.common.entry_point import execute_command, require_training_extra


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="frontalize-export", description=__doc__)
    parser.add_argument(
        "checkpoint_path",
        type=Path,
        metavar="checkpoint",
        help="a checkpoint from frontalize-train fit, or a checkpoint directory of the upstream FFWM release",
    )
    parser.add_argument(
        "-o", "--out", dest="output_path", type=Path, required=True, metavar="FILE", help="the ONNX file to write"
    )
    parser.add_argument("--precision", choices=("fp32", "fp16", "int8", "uint8"), default="fp32", help="default: fp32")
    parser.add_argument(
        "--calibrate",
        dest="calibration_paths",
        type=Path,
        nargs="+",
        default=[],
        metavar="IMAGES",
        help="image files or directories with faces, required for int8 and uint8",
    )
    parser.set_defaults(action=_run_export)
    return execute_command(parser, argv)


def _run_export(checkpoint_path: Path, output_path: Path, precision: str, calibration_paths: list[Path]) -> None:
    with require_training_extra():
        from frontalize_export.exporter import export_checkpoint

    differences = export_checkpoint(checkpoint_path, output_path, precision, calibration_paths)
    statistic = "Maximum" if precision == "fp32" else "Mean"
    summary = ", ".join(f"{name} {difference:.2g}" for name, difference in differences.items())
    print(f"Wrote {output_path}. {statistic} differences from PyTorch: {summary}.")
