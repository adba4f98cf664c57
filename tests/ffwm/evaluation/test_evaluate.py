"""`frontalize-train evaluate`, from its options to its JSON report."""

import json
import shutil

import pytest

from ffwm.cli import main
from ffwm.evaluation.pair_lists import read_lfw_pairs
from tests.support.multipie import write_multipie_dataset
from tests.support.recognizers import write_pixel_recognizer
from tests.support.samples import SAMPLE_FACE_DIRECTORY, SAMPLE_PEOPLE


def run_evaluate(directory, *options):
    """Return the report's rows by metric name."""
    recognizer_path = write_pixel_recognizer(directory / "recognizer.onnx")
    report_path = directory / "report.json"
    common_options = [f"--recognizer={recognizer_path}", f"--json={report_path}", "--window", "32", "48", "64"]
    assert main(["evaluate", *common_options, *options]) == 0
    (rows,) = json.loads(report_path.read_text()).values()
    assert {tuple(row) for row in rows} == {("measure", "cases", "untouched", "frontalized")}
    return {row["measure"]: row for row in rows}


@pytest.fixture
def lfw_directory(tmp_path):
    """Two folds, listed with a byte order mark and CRLF line endings, as Windows editors save them."""
    for person in SAMPLE_PEOPLE:
        for number, yaw in ((1, 0), (2, 45)):
            shutil.copy(SAMPLE_FACE_DIRECTORY / f"{person}_{yaw:02}.jpg", tmp_path / f"{person}_{number:04}.jpg")
    pair_list = "2\t1\r\na\t1\t2\r\na 1 c 2\r\nb\t1\t2\r\nc\t1\td\t2\r\n\r\n"
    (tmp_path / "pairs.txt").write_bytes(pair_list.encode("utf-8-sig"))
    return tmp_path


def test_evaluate_rejects_unwritable_json_path_before_evaluating(lfw_directory, capsys):
    recognizer_path = write_pixel_recognizer(lfw_directory / "recognizer.onnx")
    assert (
        main(["evaluate", f"--recognizer={recognizer_path}", f"--lfw={lfw_directory}", f"--json={lfw_directory}"]) == 2
    )
    output = capsys.readouterr()
    assert "Set --json to a writable file" in output.err
    assert not output.out


def test_evaluate_people_reports_higher_rank_1_after_frontalization(dataset_directory, tmp_path):
    row = run_evaluate(tmp_path, f"--people={dataset_directory.parent / 'people'}")["rank-1, mean of the poses, %"]
    assert row["cases"] == 8
    assert row["untouched"] < row["frontalized"] == 100


def test_evaluate_multipie_scores_test_split_including_unlit_probes(tmp_path):
    write_multipie_dataset(tmp_path / "data")
    rows = run_evaluate(tmp_path, f"--multipie={tmp_path / 'data'}", "--setting=1")
    for yaw in (45, 90):
        row = rows[f"rank-1 at {yaw} degrees, %"]
        assert row["cases"] == 4
        # Half of the probes are black images, which all match the same one of the two people.
        assert row["frontalized"] == 75


def test_evaluate_lfw_accepts_windows_text_file(lfw_directory):
    labels = [(pair.is_same_person, pair.fold_index) for pair in read_lfw_pairs(lfw_directory)]
    assert labels == [(True, 0), (False, 0), (True, 1), (False, 1)]
    assert run_evaluate(lfw_directory, f"--lfw={lfw_directory}")["area under the ROC curve, %"]["frontalized"] == 100


def test_evaluate_lfw_reports_missing_image(lfw_directory, capsys):
    (lfw_directory / "d_0002.jpg").unlink()
    recognizer_path = write_pixel_recognizer(lfw_directory / "recognizer.onnx")
    assert main(["evaluate", f"--recognizer={recognizer_path}", f"--lfw={lfw_directory}"]) == 2
    assert "lists the image d_0002, which is not in" in capsys.readouterr().err


def test_evaluate_accepts_recogniser_alias(lfw_directory):
    recognizer_path = write_pixel_recognizer(lfw_directory / "recognizer.onnx")
    assert main(["evaluate", f"--recogniser={recognizer_path}", f"--lfw={lfw_directory}"]) == 0
