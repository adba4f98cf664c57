"""Command-line options that several benchmarks share."""

import argparse
from pathlib import Path

from sdk.methods.registry import METHODS


def create_parser(module_docstring: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=module_docstring, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_teachers_option(parser: argparse.ArgumentParser) -> None:
    description = "a directory with yunet_detector.onnx and openseeface_landmarks.onnx"
    parser.add_argument("--teachers", type=Path, required=True, metavar="DIR", help=description)


def add_methods_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=["ffwm"], help="default: ffwm")
