"""The command-line options that are passed on to `Frontalizer`."""

import argparse
from pathlib import Path


def add_frontalizer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=int, default=128, help="edge length of each result in pixels (default: 128)")
    parser.add_argument("--min-face", type=int, metavar="PX", help="minimum height of the faces to detect, in pixels")
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help="model or exemplar database to use instead of the bundled one"
    )


def add_rotation_and_recognizer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rotation",
        type=int,
        default=0,
        metavar="DEGREES",
        help="rotate every frame clockwise by 90, 180 or 270",
    )
    parser.add_argument(
        "--recognizer", type=Path, metavar="FILE", help="ArcFace-style ONNX file with which to refine the identity"
    )
