import numpy as np
import pytest

from sdk.capture.address import parse_camera_address


def test_parse_camera_address_selects_csi_sensor():
    assert parse_camera_address("csi://1").target.startswith("nvarguscamerasrc sensor-id=1 ! ")


@pytest.mark.parametrize(("source", "expected"), [(2, 2), ("2", 2), (np.int64(2), 2), ("/dev/video2", "/dev/video2")])
def test_parse_camera_address_accepts_device_index_or_path(source, expected):
    assert parse_camera_address(source).target == expected
