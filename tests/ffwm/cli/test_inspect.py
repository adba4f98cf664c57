"""`frontalize-train inspect`."""

import cv2

from ffwm.cli import main
from tests.support.samples import SAMPLE_FACE_DIRECTORY, WEIGHTS_DIRECTORY


def test_inspect_replaces_existing_file_only_with_overwrite(tmp_path, capsys):
    output_path = tmp_path / "grid.png"
    output_path.write_text("previous")
    input_paths = WEIGHTS_DIRECTORY / "frontalizer.pt", SAMPLE_FACE_DIRECTORY / "a_45.jpg"
    arguments = ["inspect", *map(str, input_paths), f"--out={output_path}"]
    assert main(arguments) == 2
    assert "grid.png already exists" in capsys.readouterr().err
    assert output_path.read_text() == "previous"
    assert main([*arguments, "--overwrite"]) == 0
    assert cv2.imread(str(output_path)).shape == (18 + 128, 6 * 128, 3)
