"""`python -m ffwm.exemplars`."""

import numpy as np
import pytest

from ffwm.exemplars import main
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.shape_model import BUNDLED_SHAPE_MODEL_PATH
from tests.support.samples import WEIGHTS_DIRECTORY


def test_exemplars_writes_database_and_shape_model_to_output_directory(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("ffwm.exemplars.EXEMPLAR_COUNT", 5)
    output_directory = tmp_path / "output"
    assert (
        main([f"--data={dataset_directory}", f"--prior={WEIGHTS_DIRECTORY / 'prior.pt'}", f"--out={output_directory}"])
        == 0
    )
    assert len(ExemplarDatabase.load(output_directory / "shipped.npz")) == 5
    with np.load(output_directory / "surface.npz") as actual, np.load(BUNDLED_SHAPE_MODEL_PATH) as expected:
        for key in ("marks", "depths"):
            np.testing.assert_allclose(actual[key], expected[key], atol=0.05)


def test_exemplars_requires_output_directory(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert "required: -o/--out" in capsys.readouterr().err
