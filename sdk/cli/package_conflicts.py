"""Detecting installed distributions that overwrite or shadow each other."""

from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import NamedTuple

from sdk.inference.availability import format_onnxruntime_reinstall_command, is_jetson
from sdk.inference.offline_cores import ONNX_RUNTIME_PACKAGES

_OPENCV_PACKAGES = (
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
_TENSORRT_PACKAGES = ("tensorrt-cu12", "tensorrt-cu13")


class PackageConflict(NamedTuple):
    description: str
    fix_command: str


def find_package_conflicts() -> Iterator[PackageConflict]:
    if len(_filter_installed(ONNX_RUNTIME_PACKAGES)) > 1:
        yield PackageConflict(
            "onnxruntime and onnxruntime-gpu overwrite each other's files.",
            format_onnxruntime_reinstall_command("onnxruntime" if is_jetson() else "onnxruntime-gpu"),
        )
    if is_jetson() and (tensorrt_packages := _filter_installed(_TENSORRT_PACKAGES)):
        yield PackageConflict(
            "PyPI's TensorRT shadows JetPack's.", _format_uninstall_command(["tensorrt", *tensorrt_packages])
        )
    if len(opencv_packages := _filter_installed(_OPENCV_PACKAGES)) > 1:
        yield PackageConflict(
            f"{' and '.join(opencv_packages)} overwrite each other's files.",
            f"{_format_uninstall_command(opencv_packages)} && pip install {opencv_packages[0]}",
        )


def _filter_installed(packages: Iterable[str]) -> list[str]:
    return [package for package in packages if any(True for _ in metadata.distributions(name=package))]


def _format_uninstall_command(packages: list[str]) -> str:
    return f"pip uninstall -y {' '.join(packages)}"
