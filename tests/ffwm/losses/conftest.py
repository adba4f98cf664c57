import pytest

from ffwm.checkpoints.pretrained import load_perceptual_network
from tests.support.stub_models import write_stub_vgg


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    return load_perceptual_network(str(write_stub_vgg(tmp_path_factory.mktemp("vgg") / "vgg.pth")))
