"""labels-1.json is a labels.json that release 0.1.0 wrote, with image paths relative to the repository root."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ffwm.data.manifest import load_manifest, save_manifest
from tests.support.samples import REPOSITORY_ROOT

RELEASED_MANIFEST_PATH = Path(__file__).parent / "released" / "labels-1.json"


@pytest.fixture
def manifest(tmp_path):
    shutil.copy(RELEASED_MANIFEST_PATH, tmp_path / "labels.json")
    return load_manifest(tmp_path)


def test_load_manifest_reads_every_released_key(manifest, tmp_path, frontalizer):
    assert [image.path for image in manifest.images] == [
        Path("samples/faces", name) for name in ("a_00.jpg", "a_45.jpg", "b_80.jpg")
    ]
    assert [image.mask_path for image in manifest.images] == [tmp_path / "masks" / f"{i}.png" for i in range(3)]
    assert [(image.person, image.capture_group) for image in manifest.images] == [("a", "a_"), ("a", "a_"), ("", "")]
    assert [image.is_test_split for image in manifest.images] == [True, True, None]
    assert [image.is_frontal_view for image in manifest.images] == [True, False, False]
    assert [image.is_paper_crop for image in manifest.images] == [False, True, False]
    assert manifest.get_split(held_out=True) == manifest.images[:2]
    assert manifest.background_paths == [Path("backgrounds/wall.png")]
    for image in manifest.images:
        assert 0 < image.landmark_uncertainty < 0.06
        assert np.array_equal(image.boxes[0, :4], image.box)
        assert np.abs(image.landmarks - frontalizer(REPOSITORY_ROOT / image.path)[0].landmarks).mean() < 5


def test_save_manifest_keeps_every_released_value(manifest, tmp_path):
    (tmp_path / "labels.json").unlink()
    save_manifest(manifest)
    expected = json.loads(RELEASED_MANIFEST_PATH.read_text()) | {"format": 2, "sources": None}
    for record in expected["photos"]:
        # In format 2, a relative path would start at the dataset's directory.
        record["path"] = str(Path(record["path"]).absolute())
    assert json.loads((tmp_path / "labels.json").read_text()) == expected
