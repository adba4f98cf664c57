"""The main job on 64-bit Arm with JetPack 6's library versions, under the emulator that `.ci/run` installs."""

import json
import os
import shlex
import subprocess

import cv2
import numpy as np
import pytest

from sdk.cli import main
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY

ARM64_PYTHON = shlex.split(os.environ.get("FRONTALIZE_ARM64_PYTHON", ""))
PROGRAM = "import platform, sys, sdk.cli; assert platform.machine() == 'aarch64'; sys.exit(sdk.cli.main())"
# The mean absolute difference of one image, in gray levels.
TOLERANCE = 2


def read_images_by_source(directory):
    records = map(json.loads, (directory / "faces.jsonl").read_text().splitlines())
    return {record["source"]: cv2.imread(str(directory / record["image"])).astype(float) for record in records}


@pytest.mark.skipif(not ARM64_PYTHON, reason="needs an arm64 Python command in FRONTALIZE_ARM64_PYTHON")
@pytest.mark.parametrize("method", ["ffwm", "exemplar"])
def test_run_command_matches_on_arm64(tmp_path, method):
    arguments = ["run", str(SAMPLE_FACE_DIRECTORY), "--method", method, "--out"]
    subprocess.run([*ARM64_PYTHON, "-c", PROGRAM, *arguments, tmp_path / "arm64"], cwd=REPOSITORY_ROOT, check=True)
    assert main([*arguments, str(tmp_path / "native")]) == 0
    actual = read_images_by_source(tmp_path / "arm64")
    expected = read_images_by_source(tmp_path / "native")
    assert len(expected) == 12 and actual.keys() == expected.keys()
    differences = {source: np.abs(actual[source] - image).mean() for source, image in expected.items()}
    print(f"Largest mean difference: {max(differences.values()):.2f} gray levels")
    assert max(differences.values()) < TOLERANCE, differences
