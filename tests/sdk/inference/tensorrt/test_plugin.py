"""Compiling and registering the plugin, on the fake GPU. PyTorch computes the plugin's operators."""

import numpy as np
import pytest

import sdk
from sdk.cli import main
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from tests.support.fake_gpu import fake_tensorrt
from tests.support.fake_gpu.installation import reset_process_state
from tests.support.fake_gpu.networks import has_fp16_weights, has_plugin_nodes, load_tensorrt_network
from tests.support.samples import load_sample_image

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


def test_auto_runs_frame_on_tensorrt_with_plugin_and_frees_resources(fake_gpu, tensorrt_state, fake_toolchain):
    pytest.importorskip("torch")
    frame = np.hstack([load_sample_image("a", 80), load_sample_image("b", 45)])
    with sdk.Frontalizer(threads=1) as frontalizer:
        assert frontalizer.backend == "tensorrt"
        faces = sorted(frontalizer(frame), key=lambda face: face.box)
    assert list(map(has_plugin_nodes, tensorrt_state.built_models)) == [False, True, False]
    assert all(map(has_fp16_weights, tensorrt_state.built_models))
    assert len(faces) == 2
    expected_faces = sorted(sdk.Frontalizer(backend="cpu")(frame), key=lambda face: face.box)
    for face, expected in zip(faces, expected_faces, strict=True):
        assert np.abs(face.image.astype(int) - expected.image).mean() < 0.5
    assert not fake_gpu.live_resources and "leak" not in fake_gpu.calls


def test_portable_graph_is_used_until_plugin_compiles(tensorrt_state, request, landmarker_only, caplog, capsys):
    pytest.importorskip("torch")

    def uses_plugin_after_restart():
        reset_process_state()
        load_tensorrt_network("frontalizer").close()
        return has_plugin_nodes(tensorrt_state.built_models[-1])

    main(["doctor"])
    assert "unavailable, so TensorRT runs the portable graph" in capsys.readouterr().out
    assert not uses_plugin_after_restart()
    assert "without the plugin" in caplog.text

    toolchain = request.getfixturevalue("fake_toolchain")
    toolchain.set_error("unknown type name")
    for _ in range(2):
        assert not uses_plugin_after_restart()
    assert caplog.text.count("Compiling") == 1
    assert main(["build"]) == 0
    assert "Compilation failed. Run `frontalize build` to retry.\nunknown type name" in capsys.readouterr().out

    toolchain.set_library()
    assert main(["build"]) == 0
    assert "plugin: compiled" in capsys.readouterr().out
    assert uses_plugin_after_restart()


def test_unloadable_plugin_falls_back_to_portable_graph(tensorrt_state, fake_toolchain, caplog):
    from sdk.inference.tensorrt.engine_cache import read_engine_record

    fake_toolchain.set_library(b"wrong architecture")
    load_tensorrt_network("frontalizer").close()
    # The fallback must follow an attempt to register the compiled library, not the lack of one.
    (registered_library,) = tensorrt_state.registered_libraries
    assert registered_library.startswith(b"wrong architecture")
    (built_model,) = tensorrt_state.built_models
    assert has_fp16_weights(built_model) and not has_plugin_nodes(built_model)
    record = read_engine_record(BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx")
    assert record.graph_name == "portable" and list(record.failure_reasons) == ["plugin"]
    # The operator's name comes from the graph that the SDK passed to the parser.
    assert "The plugin graph failed: TensorRT cannot parse the graph: Frontalize" in caplog.text


def test_plugin_rejects_headers_of_another_tensorrt_version(fake_gpu, fake_toolchain, monkeypatch):
    from sdk.inference.tensorrt.plugin import get_plugin_unavailable_reason

    assert get_plugin_unavailable_reason() is None
    monkeypatch.setattr(fake_tensorrt, "__version__", "99.1.0")
    assert "headers of TensorRT 99.1 are not in" in get_plugin_unavailable_reason()
