"""Skip conditions."""

import ctypes.util

import pytest

from tests.support.samples import SHARED_DIRECTORY

requires_shared_data = pytest.mark.skipif(
    not (SHARED_DIRECTORY / "models").is_dir(), reason="needs the reference data in ../shared"
)
requires_gstreamer = pytest.mark.skipif(not ctypes.util.find_library("gstapp-1.0"), reason="needs GStreamer")
