"""Multi-PIE's file names and its two evaluation settings."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sdk.errors import Error
from sdk.media.discovery import find_images


class _Setting(NamedTuple):
    sessions: tuple[str, ...]
    last_training_person: int


_SETTINGS = {1: _Setting(("01",), 150), 2: _Setting(("01", "02", "03", "04"), 200)}
# The groups are the person, session, recording, camera and light.
_FILENAME_PATTERN = re.compile(r"(\d{3})_(\d\d)_(\d\d)_(\d{3})_(\d\d)")
_CAMERAS = ("110", "120", "090", "080", "130", "140", "051", "050", "041", "190", "200", "010", "240")
_YAW_DEGREES_BY_CAMERA = dict(zip(_CAMERAS, range(-90, 91, 15), strict=True))
_NEUTRAL_RECORDING = "01"
_GALLERY_LIGHT = 6


@dataclass(frozen=True)
class MultiPieView:
    """One camera's images of one person in one session. They are captured within a second, so they share landmarks."""

    person: str
    session: str
    yaw: int
    is_test_split: bool
    paths_by_light: dict[str, Path]

    @property
    def well_lit_path(self) -> Path:
        """The image whose light number is nearest to the gallery's."""
        return self.paths_by_light[min(self.paths_by_light, key=lambda light: abs(int(light) - _GALLERY_LIGHT))]


def find_multipie_views(directory: Path, setting: int) -> list[MultiPieView]:
    """Return the neutral-expression views of `setting`, from the original release or from the FFWM authors' layout."""
    sessions, last_training_person = _SETTINGS[setting]
    paths_by_view: dict[tuple[str, str, str], dict[str, Path]] = defaultdict(dict)
    for path in find_images(directory):
        if (match := _FILENAME_PATTERN.fullmatch(path.stem)) and path.parent.name != "masks":
            person, session, recording, camera, light = match.groups()
            if session in sessions and recording == _NEUTRAL_RECORDING and camera in _YAW_DEGREES_BY_CAMERA:
                paths_by_view[person, session, camera][light] = path
    if not paths_by_view:
        raise Error(
            f"--multipie {directory} contains no image of Multi-PIE's setting {setting}. "
            "Expected file names such as 001_01_01_051_06.png."
        )
    return [
        MultiPieView(person, session, _YAW_DEGREES_BY_CAMERA[camera], int(person) > last_training_person, paths)
        for (person, session, camera), paths in sorted(paths_by_view.items())
    ]


def is_upstream_crop(path: Path) -> bool:
    """Return whether `path` is in the FFWM authors' directory layout, which holds their crops."""
    return path.parent.name == "images" and path.parent.parent.name in ("train", "test")


def find_upstream_mask(image_path: Path) -> Path | None:
    """Return the FFWM authors' person mask of the image, if there is one."""
    mask_path = image_path.parent.with_name("masks") / image_path.name
    return mask_path if is_upstream_crop(image_path) and mask_path.is_file() else None
