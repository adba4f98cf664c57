"""The benchmarks' measurements, on inputs whose correct value is known."""

from functools import partial

import numpy as np
import pytest

from benchmarks.detection_accuracy import measure_detection
from benchmarks.image_quality import segment_background
from benchmarks.network_calls import record_network_calls
from sdk.media.image_writer import write_png
from tests.support.samples import load_sample_image
from tests.support.scenes import render_scene


def test_measure_detection_counts_misses_and_false_positives(frontalizer, tmp_path):
    frame = render_scene(("a_45", 0, 50), ("b_45", 300, 50))
    write_png(tmp_path / "scene.png", frame)
    left, top, right, bottom = min(face.box for face in frontalizer(frame))
    # The first face is labeled and the second is not. Between them are a missed, a small and an invalid box.
    rows = [
        f"{left} {top} {right - left} {bottom - top} 0 0 0 0 0 0",
        "200 0 50 50 0 0 0 0 0 0",
        "200 100 20 20 0 0 0 0 0 0",
        "200 200 50 50 0 0 0 1 0 0",
    ]
    (tmp_path / "boxes.txt").write_text("\n".join(["scene.png", "4", *rows]))
    metrics = measure_detection(frontalizer, tmp_path / "boxes.txt", tmp_path)
    assert metrics["recall, %"] == 50
    assert metrics["false positives per 100 images"] == 100


def test_segment_background_includes_vignette_and_excludes_highlight():
    image = np.tile(np.linspace(160, 230, 20, dtype=np.uint8)[:, None, None], (1, 20, 3))
    image[5:15, 5:15] = (140, 160, 200)
    image[9:11, 9:11] = 220
    expected_mask = np.ones((20, 20), bool)
    expected_mask[5:15, 5:15] = False
    assert np.array_equal(segment_background(image), expected_mask)


def test_record_network_calls_records_every_network(frontalizer):
    calls = record_network_calls(partial(frontalizer, load_sample_image("a", 45)))
    assert {call.network_name for call in calls} == {"detector", "landmarker", "frontalizer"}


def test_record_network_calls_rejects_operation_without_calls():
    with pytest.raises(RuntimeError, match="no call to Network.run"):
        record_network_calls(lambda: None)
