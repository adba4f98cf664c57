"""Readers for the public data sets that the accuracy benchmarks use."""

import csv
import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.media.discovery import find_images

# The bundled models were neither trained nor tuned on these people.
LONDON_TEST_PEOPLE = frozenset({"005", "022", "032", "042", "066", "099", "108", "120", "128", "172"})
POINTING_TEST_PEOPLE = frozenset({"02", "07", "13"})

_LONDON_VIEW_PATTERN = re.compile(r"(neutral|smiling)_(front|(left|right)_(3quarter|profile))")
_POINTING_NAME_PATTERN = re.compile(r"person(?:ne)?(\d\d)(\d)\d\d([+-]\d+)([+-]\d+)")


class PersonImage(NamedTuple):
    person: str
    path: Path


class PointingImage(NamedTuple):
    person: str
    series: int
    pitch: int
    yaw: int
    path: Path


class FairFaceLabel(NamedTuple):
    relative_path: Path
    race: str
    gender: str


def find_london_images(directory: Path, view_suffix: str, people: Container[str] | None = None) -> list[PersonImage]:
    """Find the images whose view name, such as "neutral_left_profile", ends with `view_suffix`.

    The layout is VIEW/PERSON_NUMBER.jpg, or PERSON/VIEW.jpg as for `frontalize-train prepare --people`.
    """
    images = []
    for path in find_images(directory, follow_links=True):
        if _LONDON_VIEW_PATTERN.fullmatch(path.stem):
            view = path.stem
            person = path.parent.name
        else:
            view = path.parent.name
            person = path.stem.partition("_")[0]
        if _LONDON_VIEW_PATTERN.fullmatch(view) and view.endswith(view_suffix) and (people is None or person in people):
            images.append(PersonImage(person, path))
    if not images:
        raise SystemExit(f"{directory} has no London Set image of the view *{view_suffix} for the required people.")
    return sorted(images)


def find_pointing_images(directory: Path) -> list[PointingImage]:
    """Find the Pointing'04 images. A file name holds the person, series, image number, pitch and yaw."""
    images = [
        PointingImage(match[1], int(match[2]), int(match[3]), int(match[4]), path)
        for path in find_images(directory, follow_links=True)
        if (match := _POINTING_NAME_PATTERN.fullmatch(path.stem))
    ]
    if not images:
        raise SystemExit(f"{directory} has no Pointing'04 image with a name such as personne01146+0+0.jpg.")
    return images


def find_cfp_images(directory: Path, pattern: str) -> list[PersonImage]:
    """Find the images Data/Images/PERSON/`pattern`.jpg. `pattern` starts with "frontal/" or "profile/"."""
    images = [PersonImage(path.parts[-3], path) for path in sorted(directory.glob(f"Data/Images/*/{pattern}.jpg"))]
    if not images:
        raise SystemExit(f"{directory} has no CFP image that matches Data/Images/*/{pattern}.jpg.")
    return images


def read_cfp_fiducials(image_path: Path) -> np.ndarray:
    """Return the (30, 2) labeled points of the CFP image at `image_path`, in pixels."""
    data_directory = image_path.parents[3]
    relative_path = image_path.relative_to(data_directory / "Images")
    return np.loadtxt(data_directory / "Fiducials" / relative_path.with_suffix(".txt"), delimiter=",")


def read_fairface_labels(label_path: Path) -> list[FairFaceLabel]:
    """Read one of FairFace's CSV files. The first column, whose name differs between copies, is the image path."""
    rows = csv.DictReader(label_path.read_text().splitlines())
    return [FairFaceLabel(Path(next(iter(row.values()))), row["race"], row["gender"]) for row in rows]


def read_wider_face_boxes(annotation_path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the (N, 4) boxes and their (N,) validity flags, by relative image path.

    Each record is an image path, a face count, and one row per face:
    left, top, width, height, blur, expression, illumination, invalid, occlusion, pose.
    """
    lines = filter(None, map(str.strip, annotation_path.read_text().splitlines()))
    annotations = {}
    for image_name in lines:
        face_count = int(next(lines))
        # A record without faces has one row of zeros.
        rows = np.array([next(lines).split() for _ in range(max(face_count, 1))], float)[:face_count]
        annotations[image_name] = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]), rows[:, 7] == 0
    return annotations
