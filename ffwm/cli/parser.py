"""The arguments of `frontalize-train`. Commands are imported on use, so that `--help` works without PyTorch."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from ffwm.config import ABLATIONS, PRESETS
from sdk.cli.common.entry_point import RedactingArgumentParser, require_training_extra

_NETWORK_NAMES = ("detector", "landmarker", "prior", "flows", "frontalizer")
_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
_DIRECTORY: dict[str, Any] = {"type": Path, "metavar": "DIR"}
_DIRECTORIES: dict[str, Any] = _DIRECTORY | {"nargs": "+", "default": []}
_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}


def create_parser() -> argparse.ArgumentParser:
    parser = RedactingArgumentParser(
        prog="frontalize-train", description="Train, evaluate and inspect the SDK's networks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, action, summary in (
        ("prepare", _add_prepare_arguments, _run_prepare, "label images and videos for training"),
        ("fit", _add_fit_arguments, _run_fit, "train one network, or resume an interrupted run"),
        ("prune", _add_prune_arguments, _run_prune, "make an edge frontalizer faster by removing residual blocks"),
        ("fit-quality", _add_fit_quality_arguments, _run_fit_quality, "train the regressor behind Face.quality"),
        ("evaluate", _add_evaluate_arguments, _run_evaluate, "compare recognition with and without frontalization"),
        ("inspect", _add_inspect_arguments, _run_inspect, "visualize a checkpoint's flow and attention"),
    ):
        command_parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command_parser)
        command_parser.set_defaults(action=action)
    return parser


def _add_prepare_arguments(parser: argparse.ArgumentParser) -> None:
    add_directories = partial(parser.add_argument, **_DIRECTORIES)
    add_directories("--faces", dest="face_directories", help="images of unrelated people; frontal ones suffice")
    add_directories("--people", dest="people_directories", help="one subdirectory of images or videos per person")
    add_directories("--backgrounds", dest="background_directories", help="images without faces")
    _add_multipie_arguments(parser)
    parser.add_argument(
        "--teachers", dest="teacher_directory", **_DIRECTORY, help="the teachers' ONNX files (default: bundled models)"
    )
    parser.add_argument("--head", dest="morphable_model_path", **_FILE, help="the morphable model, for `fit prior`")
    parser.add_argument(
        "-o", "--out", dest="output_directory", **_DIRECTORY, default="prepared", help="default: %(default)s"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace another dataset in --out")


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network_name", choices=_NETWORK_NAMES)
    _add_training_arguments(parser)
    parser.add_argument(
        "--start-from", dest="checkpoint_path", type=Path, metavar="CHECKPOINT", help="the initial weights of a new run"
    )
    parser.add_argument(
        "--weights",
        dest="weights_directory",
        **_DIRECTORY,
        help="checkpoints of the other networks that this one needs, if --out lacks them (default: weights)",
    )
    parser.add_argument("--preset", choices=PRESETS, help="default: that of --start-from or of the flows, else edge")
    parser.add_argument("--width", **_COUNT, help="channels in the paper preset's first layers (default: 64)")
    parser.add_argument("--without", nargs="+", choices=ABLATIONS, help="the paper's ablations")
    parser.add_argument(
        "--identity",
        dest="recognizer_source",
        metavar="NAME",
        help="the file or hub name of an ONNX recognizer or LightCNN-29",
    )
    parser.add_argument("--perceptual", dest="vgg_source", metavar="NAME", help="the file or hub name of a VGG")
    parser.add_argument(
        "--adapt-after", **_COUNT, help="training samples before the paper preset's guided filter is enabled"
    )


def _add_prune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint_path", type=Path, metavar="CHECKPOINT", help="a frontalizer of the edge preset")
    _add_training_arguments(parser)


def _add_fit_quality_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_argument(parser)
    parser.add_argument(
        "-o", "--out", dest="output_path", **_FILE, default="runs/quality.npz", help="default: %(default)s"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument(
        "--identity", dest="recognizer_path", **_FILE, help="an ONNX recognizer (default: identity_mfn.onnx in --data)"
    )
    parser.add_argument(
        "--samples", dest="sample_count", **_COUNT, default=16000, help="training samples (default: %(default)s)"
    )
    parser.add_argument(
        "--held-out-samples",
        dest="held_out_sample_count",
        **_COUNT,
        default=800,
        help="samples for the reported correlation (default: %(default)s)",
    )


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recognizer", "--recogniser", dest="recognizer_path", **_FILE, required=True, help="ONNX or LightCNN-29"
    )
    parser.add_argument(
        "--window",
        type=int,
        nargs=3,
        default=(8, 8, 112),
        metavar=("LEFT", "TOP", "SIZE"),
        help="the recognizer's input square within the 128 px face (default: 8 8 112, as for ArcFace)",
    )
    parser.add_argument(
        "--range",
        dest="pixel_range",
        choices=("signed", "unit", "bytes"),
        default="signed",
        help="the recognizer's input range: -1..1 (default), 0..1 or 0..255",
    )
    parser.add_argument("--bgr", dest="is_bgr", action="store_true", help="the recognizer takes BGR instead of RGB")
    parser.add_argument("--method", default="ffwm", help="the frontalization method (default: %(default)s)")
    parser.add_argument("--model", dest="model_path", **_FILE, help="default: the bundled model")
    _add_multipie_arguments(parser)
    parser.add_argument("--people", dest="people_directory", **_DIRECTORY, help="one subdirectory of images per person")
    parser.add_argument("--lfw", dest="lfw_directory", **_DIRECTORY, help="LFW, with pairs.txt")
    parser.add_argument("--cfp", dest="cfp_directory", **_DIRECTORY, help="CFP, with Data/ and Protocol/")
    parser.add_argument("--json", dest="json_path", **_FILE, help="also write the results as JSON")


def _add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint_path", type=Path, metavar="CHECKPOINT")
    parser.add_argument("image_paths", type=Path, nargs="+", metavar="IMAGES", help="image files or directories")
    parser.add_argument("-o", "--out", dest="output_path", **_FILE, required=True, help="the PNG file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def _add_multipie_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--multipie", dest="multipie_directory", **_DIRECTORY, help="Multi-PIE, in its own or the upstream FFWM layout"
    )
    parser.add_argument(
        "--setting", dest="multipie_setting", type=int, choices=(1, 2), default=2, help="its protocol (default: 2)"
    )


def _add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        dest="data_directory",
        **_DIRECTORY,
        default="prepared",
        help="the output of `prepare` (default: %(default)s)",
    )


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    _add_data_argument(parser)
    parser.add_argument("-o", "--out", dest="run_directory", **_DIRECTORY, default="runs", help="default: %(default)s")
    parser.add_argument("--steps", dest="step_count", **_COUNT, help="optimizer steps in the whole run")
    parser.add_argument("--batch", dest="batch_size", **_COUNT, help="the batch size per process")
    parser.add_argument("--rate", dest="learning_rate", type=float, metavar="RATE", help="the peak learning rate")
    parser.add_argument(
        "--resume-with-changes",
        dest="allow_changes",
        action="store_true",
        help="continue the run in --out although its schedule, data or other networks differ",
    )
    parser.add_argument("--save-every", **_COUNT, help="steps between checkpoints")
    parser.add_argument("--threads", dest="thread_count", **_COUNT, default=1, help="PyTorch CPU threads (default: 1)")
    parser.add_argument(
        "--workers", dest="worker_count", **_COUNT, default=0, help="data loader processes (default: 0)"
    )


def _run_prepare(**arguments: Any) -> int:
    with require_training_extra():
        from ffwm.data.preparation.prepare import prepare_dataset

    return prepare_dataset(**arguments)


def _run_fit(**arguments: Any) -> None:
    with require_training_extra():
        from ffwm.cli.fit import fit_network

    fit_network(**arguments)


def _run_prune(**arguments: Any) -> None:
    with require_training_extra():
        from ffwm.cli.prune import prune_frontalizer

    prune_frontalizer(**arguments)


def _run_fit_quality(**arguments: Any) -> None:
    with require_training_extra():
        from ffwm.cli.fit_quality import fit_quality_regressor

    fit_quality_regressor(**arguments)


def _run_evaluate(**arguments: Any) -> None:
    with require_training_extra():
        from ffwm.cli.evaluate import evaluate_recognition

    evaluate_recognition(**arguments)


def _run_inspect(**arguments: Any) -> None:
    with require_training_extra():
        from ffwm.cli.inspect import inspect_checkpoint

    inspect_checkpoint(**arguments)
