import shutil

import cv2
import numpy as np
import pytest
from hypothesis import settings

import sdk
from tests.support.samples import SAMPLE_FACE_DIRECTORY

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def frontalizer():
    with sdk.Frontalizer(threads=1) as instance:
        yield instance


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Training data: the sample faces as four people and as unrelated images, with stub loss networks."""
    from ffwm.cli import main
    from tests.support.stub_models import write_stub_recognizer, write_stub_vgg

    directory = tmp_path_factory.mktemp("training")
    for image_path in SAMPLE_FACE_DIRECTORY.glob("*.jpg"):
        (directory / "people" / image_path.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(image_path, directory / "people" / image_path.name[0])
    (directory / "walls").mkdir()
    background = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8), (256, 256))
    cv2.imwrite(str(directory / "walls" / "wall.png"), background)
    options = {
        "faces": SAMPLE_FACE_DIRECTORY,
        "people": directory / "people",
        "backgrounds": directory / "walls",
        "out": directory / "prepared",
    }
    assert main(["prepare", *(f"--{name}={value}" for name, value in options.items())]) == 0
    write_stub_recognizer(directory / "prepared" / "identity_mfn.onnx")
    write_stub_vgg(directory / "prepared" / "vgg.pth")
    return directory / "prepared"
