import numpy as np
import pytest

from ffwm.evaluation.embedders import OnnxEmbedder
from sdk.errors import Error
from tests.support.recognizers import write_pixel_recognizer

UNIFORM_FACE = np.full((128, 128, 3), (0, 30, 40), np.uint8)


def test_onnx_embedder_reads_channels_last_layout_from_model(tmp_path):
    embedder = OnnxEmbedder(write_pixel_recognizer(tmp_path / "model.onnx", "[1, 20, 20, 3]"), pixel_range="unit")
    assert 20 * embedder(UNIFORM_FACE)[:3] == pytest.approx([0.8, 0.6, 0], abs=1e-4)


def test_onnx_embedder_passes_bgr_to_channels_first_model(tmp_path):
    model_path = write_pixel_recognizer(tmp_path / "model.onnx", "[N, 3, 20, 20]")
    embedder = OnnxEmbedder(model_path, pixel_range="bytes", bgr=True)
    assert 20 * embedder(UNIFORM_FACE)[::400] == pytest.approx([0, 0.6, 0.8], abs=1e-4)


@pytest.mark.parametrize("window", [(8, 8, 15), (-1, 8, 112), (8, 17, 112)])
def test_onnx_embedder_rejects_invalid_window(tmp_path, window):
    with pytest.raises(Error, match="--window must be .* not {} {} {}".format(*window)):
        OnnxEmbedder(write_pixel_recognizer(tmp_path / "model.onnx"), window)


def test_onnx_embedder_rejects_model_without_image_input(tmp_path):
    with pytest.raises(Error, match=r"one 4-D .* shapes \[\[None, 512\]\]"):
        OnnxEmbedder(write_pixel_recognizer(tmp_path / "model.onnx", "[N, 512]"))
