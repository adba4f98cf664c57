"""The guard against importing ONNX Runtime on an Arm machine with an offline core."""

import platform
import subprocess
import sys
from importlib import metadata

import pytest

from sdk.inference import offline_cores
from tests.support.samples import REPOSITORY_ROOT

# Simulates an Orin Nano with 4 of its 6 cores online and ONNX Runtime 1.23, whose metadata is in argv[1].
OFFLINE_CORE_SCRIPT = """
import pathlib, platform, sys

read_text = pathlib.Path.read_text
core_lists = {"/sys/devices/system/cpu/present": "0-5", "/sys/devices/system/cpu/online": "0-3"}
pathlib.Path.read_text = lambda path, *args, **kwargs: core_lists.get(str(path)) or read_text(path, *args, **kwargs)
platform.machine = lambda: "aarch64"
sys.path.insert(0, sys.argv[1])
from sdk.cli import main

statuses = [main(["doctor"]), main(["build"]), main(["run", "samples/faces/a_45.jpg", "-o", sys.argv[1] + "/out"])]
print(statuses, "onnxruntime" in sys.modules)
"""


def write_package_metadata(directory, version):
    (directory / f"onnxruntime-{version}.dist-info").mkdir()
    (directory / f"onnxruntime-{version}.dist-info" / "METADATA").write_text(f"Name: onnxruntime\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("machine", "online_cores", "version", "is_unsafe"),
    [
        ("aarch64", "0-3", "1.26.0", True),
        ("aarch64", "0,3-5", "1.23.2", True),
        ("aarch64", "0-3", "1.27.0", False),
        ("aarch64", "0-5", "1.23.2", False),
        ("x86_64", "0-3", "1.23.2", False),
    ],
)
def test_message_requires_arm_offline_core_and_old_version(
    monkeypatch, tmp_path, machine, online_cores, version, is_unsafe
):
    (tmp_path / "present").write_text("0-5\n")
    (tmp_path / "online").write_text(f"{online_cores}\n")
    write_package_metadata(tmp_path, version)
    metadata.version("pytest")  # Completes its lazy imports before `sys.path` changes.
    with monkeypatch.context() as patch:
        patch.setattr(offline_cores, "CPU_DIRECTORY", tmp_path)
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(sys, "path", [str(tmp_path)])
        message = offline_cores.get_offline_core_message()
    assert bool(message) == is_unsafe


def test_commands_explain_offline_core_without_importing_onnx_runtime(tmp_path):
    write_package_metadata(tmp_path, "1.23.2")
    command = [sys.executable, "-c", OFFLINE_CORE_SCRIPT, str(tmp_path)]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.stdout.endswith("[1, 2, 2] False\n"), process.stderr
    assert "cores 0-5, only 0-3 are online" in process.stdout
    assert process.stderr.count("sudo nvpmodel") == 2
