"""Loading the recognizers and VGGs that the losses use."""

import onnxruntime
import pytest
import torch

import sdk
from ffwm.checkpoints.pretrained import load_identity_network, load_perceptual_network
from ffwm.networks.feature_extractors.light_cnn import LightCNN
from tests.support.stub_models import write_stub_recognizer, write_stub_vgg
from tests.support.training import load_face_tensor


def test_onnx_recognizer_matches_onnx_runtime(tmp_path):
    path = str(write_stub_recognizer(tmp_path / "recognizer.onnx"))
    face = load_face_tensor("a")
    rgb_window = (face[:, [2, 1, 0], 8:120, 8:120] * 2 - 1).contiguous().numpy()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (expected,) = session.run(["embedding"], {"input": rgb_window})
    assert load_identity_network(path)(face)[0].numpy() == pytest.approx(expected, abs=1e-3)


def test_light_cnn_loads_upstream_checkpoint_layout(tmp_path):
    network = LightCNN()
    weights = {f"module.{name}": value for name, value in network.state_dict().items()}
    # Names and shapes from the published model.
    assert weights["module.block4.3.conv2.filter.weight"].shape == (256, 128, 3, 3)
    assert weights["module.group2.conv_a.filter.weight"].shape == (192, 96, 1, 1)
    assert sum(name.endswith("weight") for name in weights) == 1 + 29
    checkpoint = {"epoch": 1, "arch": "LightCNN", "state_dict": weights | {"module.fc2.bias": torch.zeros(9)}}
    path = tmp_path / "light_cnn.pth.tar"
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    face = load_face_tensor("a")
    embedding, features = load_identity_network(str(path))(face)
    assert torch.equal(embedding, network(face)[0])
    assert features[-1].shape == (1, 128, 8, 8)


def test_vgg_19_outputs_layers_used_by_paper(tmp_path):
    convolution_indices = (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34)
    vgg = load_perceptual_network(str(write_stub_vgg(tmp_path / "vgg.pth", convolution_indices)))
    assert vgg.output_indices == [1, 6, 11, 20, 29]
    assert [features.shape[3] for features in vgg(load_face_tensor("a"))] == [128, 64, 32, 16, 8]


def test_loaders_reject_wrong_or_missing_network(tmp_path):
    path = str(write_stub_vgg(tmp_path / "truncated.pth", (0, 3)))
    with pytest.raises(sdk.Error, match="not a VGG"):
        load_perceptual_network(path)
    with pytest.raises(sdk.Error, match="neither an ONNX recognizer nor"):
        load_identity_network(path)
    with pytest.raises(sdk.Error, match="There is no file"):
        load_identity_network("models/missing.onnx")
