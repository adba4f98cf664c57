"""Reading the file format of PyTorch before 1.6."""

import os

import numpy as np
import pytest
import torch

from ffwm.checkpoints.tensor_file import read_state_dict, read_tensor_file
from sdk.errors import Error


def save_legacy_file(contents, path):
    torch.save(contents, path, _use_new_zipfile_serialization=False)
    return path


def test_legacy_reader_restores_parameters_views_and_dtypes(tmp_path):
    matrix = torch.arange(24.0).view(4, 6)
    expected = torch.nn.BatchNorm2d(3).state_dict(keep_vars=True)
    expected |= {"matrix": matrix, "view": matrix.T[1:, 2:], "unaligned": matrix[0, :3].byte(), "fp16": matrix.half()}
    actual = read_state_dict(save_legacy_file({"epoch": 3, "state_dict": expected}, tmp_path / "legacy.pth"))
    torch.testing.assert_close(actual, dict(expected), atol=0, rtol=0)


def test_legacy_reader_does_not_execute_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(Error, match=r"mkdir, which is not a tensor"):
        read_tensor_file(save_legacy_file({"weight": DirectoryCreator()}, tmp_path / "legacy.pth"))
    assert not (tmp_path / "created").exists()


def test_legacy_reader_rejects_truncated_file(tmp_path):
    contents = save_legacy_file(torch.nn.Linear(4, 3).state_dict(), tmp_path / "legacy.pth").read_bytes()
    for length in np.linspace(0, len(contents) - 1, 60).astype(int):
        (tmp_path / "truncated.pth").write_bytes(contents[:length])
        with pytest.raises(Error, match="Cannot read"):
            read_tensor_file(tmp_path / "truncated.pth")
