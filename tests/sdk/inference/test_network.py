"""The `Runner` contract, on the CPU and on the fake GPU."""

import pytest

from sdk.errors import ClosedError
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.inference.network import create_runner
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from tests.support.fake_gpu.networks import assert_matches_cpu, create_landmarker_inputs

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
def test_runner_runs_until_closed(fake_gpu, backend):
    path = BUNDLED_MODEL_DIRECTORY / "landmarker.onnx"
    inputs = create_landmarker_inputs(2)
    runner = create_runner(backend, path, OnnxRuntimeRunner(path, 1))
    assert_matches_cpu(runner.run(inputs), inputs)
    runner.close()
    runner.close()
    assert not fake_gpu.live_resources
    with pytest.raises(ClosedError):
        runner.run(inputs)
