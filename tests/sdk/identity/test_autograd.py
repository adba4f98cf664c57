"""The generated models against PyTorch's forward pass and autograd, on networks that PyTorch exports."""

import numpy as np
import pytest

from sdk.identity.conversion import convert_recognizer
from sdk.identity.operators import CONVERTERS
from sdk.identity.tracing import trace_recognizer
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import generate_test_images
from sdk.inference.shapes import get_shape_profile
from tests.support.fake_gpu.installation import install_fake_gpu, reset_process_state

torch = pytest.importorskip("torch")
nn = torch.nn
functional = nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


class Function(nn.Module):
    """Calls `function` with the input, and then `layers`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def build_resnet():
    branch = [nn.BatchNorm2d(8), nn.Conv2d(8, 6, 3, 1, 1), nn.BatchNorm2d(6), nn.PReLU(6), nn.Conv2d(6, 12, 3, 2, 1)]
    return [
        *(nn.Conv2d(3, 8, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        Function(lambda x, main, shortcut: main(x) + shortcut(x), nn.Sequential(*branch), nn.Conv2d(8, 12, 1, 2)),
        *(nn.Dropout(), nn.Flatten(), nn.Linear(12 * 14 * 14, 32), nn.BatchNorm1d(32)),
    ]


def build_mobilefacenet():
    return [
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.PReLU(8), nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.ReLU6()),
        *(nn.Conv2d(8, 12, 3, 2, 1, groups=2), nn.Hardswish(), nn.Conv2d(12, 24, 3, 2, 1, groups=12), nn.PReLU()),
        Function(lambda x, pointwise: torch.cat([x, pointwise(x)], 1), nn.Conv2d(24, 8, 1)),
        nn.Conv2d(32, 32, 7, groups=32),
        Function(lambda x, linear: functional.normalize(linear(x.view(x.size(0), -1))), nn.Linear(32, 32, bias=False)),
    ]


def build_squeeze_and_excitation():
    def apply_linear_gate(x, gate):
        return x * gate(x.mean((2, 3))).view(x.size(0), -1, 1, 1).expand_as(x)

    convolutional_gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
    return [
        *(nn.Conv2d(3, 8, 4, 4), nn.LeakyReLU(0.2)),
        Function(lambda x, gate: gate(x) * x, convolutional_gate),
        Function(apply_linear_gate, nn.Sequential(nn.Linear(8, 4), nn.PReLU(4), nn.Linear(4, 8), nn.Sigmoid())),
        *(nn.SiLU(), nn.AvgPool2d(7), nn.Flatten()),
    ]


def build_irregular_windows():
    return [
        *(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(3, 4, (3, 5), (2, 3), (0, 1)), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
        *(nn.Conv2d(4, 4, 3, 2, 2, dilation=2, groups=4), nn.Conv2d(4, 4, 1, padding=1), nn.AvgPool2d(3, 1, 1)),
        *(nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Conv2d(4, 4, 1, 2, groups=2)),
        Function(lambda x: (1 - x - x * x / 3).permute(0, 2, 3, 1).flatten(1)),
    ]


NETWORK_BUILDERS = (build_resnet, build_mobilefacenet, build_squeeze_and_excitation, build_irregular_windows)


def export_network(build_layers, path, opset, batch_size):
    torch.manual_seed(0)
    network = nn.Sequential(*build_layers()).eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(tensor, 0.2, 1.5)
        elif isinstance(module, nn.PReLU):
            nn.init.uniform_(module.weight, -0.5, 1.2)
        elif isinstance(module, nn.Conv2d):
            # Large enough to saturate ReLU6 and HardSigmoid.
            nn.init.kaiming_normal_(module.weight).data *= 2
    options = {"opset_version": opset, "dynamic_axes": None if batch_size else {"x": {0: "N"}}, "dynamo": False}
    torch.onnx.export(network, torch.zeros(batch_size or 1, 3, 112, 112), path, input_names=["x"], **options)
    return network


@pytest.mark.parametrize(("opset", "batch_size"), [(10, 1), (14, None), (18, 4)])
@pytest.mark.parametrize("build_layers", NETWORK_BUILDERS)
def test_convert_recognizer_matches_autograd(tmp_path, build_layers, opset, batch_size):
    network = export_network(build_layers, tmp_path / "model.onnx", opset, batch_size)
    images = generate_test_images(3, 112, 112)
    pixels = torch.tensor(images.transpose(0, 3, 1, 2) / 255, dtype=torch.float32, requires_grad=True)
    expected_embeddings = functional.normalize(network(pixels.flip(1) * 2 - 1))
    targets = functional.normalize(torch.randn_like(expected_embeddings))
    (expected_embeddings * targets).sum().backward()

    for name, serialized_model in convert_recognizer(tmp_path / "model.onnx")._asdict().items():
        (tmp_path / name).write_bytes(serialized_model)
    embeddings = OnnxRuntimeRunner(tmp_path / "embedding", 1).run({"images": images})["embeddings"]
    gradients = OnnxRuntimeRunner(tmp_path / "gradient", 1).run({"images": images, "targets": targets.numpy()})

    np.testing.assert_allclose(embeddings, expected_embeddings.detach(), atol=1e-5)
    # A mean, because rounding can move a few activations across the discontinuity of a derivative.
    assert np.abs(gradients["gradients"] - pixels.grad.numpy()).mean() < 1e-3 * pixels.grad.abs().mean()


def test_autograd_networks_cover_every_operator_that_changes_values(tmp_path):
    operators = set()
    for build_layers in NETWORK_BUILDERS:
        export_network(build_layers, tmp_path / "model.onnx", 14, None)
        operators |= {node.op_type for node in trace_recognizer(tmp_path / "model.onnx").nodes}
    assert CONVERTERS.keys() - operators <= {"Cast", "Dropout", "Identity", "Squeeze", "Unsqueeze"}


@pytest.mark.parametrize("build_layers", NETWORK_BUILDERS)
def test_gradient_model_builds_on_tensorrt_rtx(tmp_path, monkeypatch, request, build_layers):
    """TensorRT-RTX builds engines without a GPU, but cannot run them."""
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path))
    install_fake_gpu(monkeypatch, pytest.importorskip("tensorrt_rtx", reason="requires tensorrt-rtx-cu13"))
    request.addfinalizer(reset_process_state)
    from sdk.inference.tensorrt.builder import build_engine

    path = tmp_path / "model.onnx"
    export_network(build_layers, path, 14, None)
    path.write_bytes(convert_recognizer(path).gradient)
    assert build_engine(path.read_bytes(), get_shape_profile(OnnxRuntimeRunner(path, 1)))
