"""The first example in training.md, from sample images to an exported model. It requires PyTorch."""

import re
import shlex
import shutil

from ffwm.cli import main as run_train_command
from frontalize_export.cli import main as run_export_command
from tests.support.docs import extract_code_blocks
from tests.support.samples import SAMPLE_FACE_DIRECTORY, WEIGHTS_DIRECTORY, compute_face_difference, load_sample_image
from tests.support.stub_models import write_stub_recognizer

ENTRY_POINTS = {"frontalize-train": run_train_command, "frontalize-export": run_export_command}


def test_walkthrough_exports_a_fine_tuned_model(frontalizer, tmp_path, monkeypatch):
    shell_block = extract_code_blocks("training.md", "sh")[0]
    python_block = extract_code_blocks("training.md", "python")[0]
    shutil.copytree(SAMPLE_FACE_DIRECTORY, tmp_path / "samples" / "faces")
    shutil.copytree(WEIGHTS_DIRECTORY, tmp_path / "weights")
    write_stub_recognizer(tmp_path / re.search(r"--identity (\S+)", shell_block)[1])
    monkeypatch.chdir(tmp_path)

    for program, *arguments in map(shlex.split, shell_block.replace("\\\n", "").splitlines()):
        assert ENTRY_POINTS[program](arguments) == 0
    namespace = {}
    exec(python_block, namespace)

    bundled_result = frontalizer(load_sample_image("a", 80))[0].image
    assert 0 < compute_face_difference(namespace["face"].image, bundled_result) < 8
