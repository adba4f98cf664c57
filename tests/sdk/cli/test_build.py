"""`frontalize build`, on the fake GPU."""

import shlex

from sdk.cli import main
from sdk.identity.recognizer import Recognizer
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from tests.support.arcface_models import write_arcface_model
from tests.support.fake_gpu import fake_tensorrt

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


def test_build_writes_plain_engines_and_plugin(
    tensorrt_state, fake_toolchain, landmarker_only, monkeypatch, tmp_path, capsys
):
    model_path = BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx"
    plain_graph = model_path.read_bytes()
    run_graph = fake_tensorrt._run_graph
    # The plain graph replaces the plugin graph, whose interpretation is slow and requires torch.
    monkeypatch.setattr(
        fake_tensorrt,
        "_run_graph",
        lambda graph, inputs: run_graph(plain_graph if "landmarks" in inputs else graph, inputs),
    )
    directory = tmp_path / "plain files"
    assert main(["build", "--model", str(model_path), "-o", str(directory)]) == 0
    plugin_path = directory / "libfrontalize_plugin.so"
    engine_paths = [directory / "landmarker.engine", directory / "frontalizer.engine"]
    assert set(directory.iterdir()) == {plugin_path, *engine_paths}
    assert plugin_path.read_bytes() == fake_tensorrt._LIBRARY_SIGNATURE
    for path, model in zip(engine_paths, tensorrt_state.built_models, strict=True):
        shape_ranges, _, graph = path.read_bytes().partition(b"\n")
        assert shape_ranges.startswith(b'{"crops"') and fake_tensorrt._parse_model(graph) == model
    landmarker_command, frontalizer_command = map(shlex.split, capsys.readouterr().out.splitlines()[-2:])
    assert landmarker_command[1:] == [f"--loadEngine={engine_paths[0]}", "--shapes=crops:1x96x96x3", "--useCudaGraph"]
    assert {f"--dynamicPlugins={plugin_path}", "--shapes=crops:1x128x128x3,landmarks:1x68x2"} < set(frontalizer_command)


def test_build_rejects_output_file_before_any_build(tensorrt_state, tmp_path):
    (tmp_path / "file").touch()
    assert main(["build", "-o", str(tmp_path / "file")]) == 2
    assert not tensorrt_state.built_models


def test_build_caches_recognizer_engines(tensorrt_state, landmarker_only, tmp_path):
    path = write_arcface_model(tmp_path / "recognizer.onnx")
    assert main(["build", "--recognizer", str(path)]) == 0
    assert len(tensorrt_state.built_models) == 3
    Recognizer(path, "tensorrt", 1)
    assert len(tensorrt_state.built_models) == 3
