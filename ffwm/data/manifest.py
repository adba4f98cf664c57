"""The manifest of a prepared dataset, and its file format, labels.json."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sdk.common.atomic_files import write_atomically
from sdk.errors import Error
from sdk.geometry.landmarks import LANDMARK_COUNT

MANIFEST_FILENAME = "labels.json"
# Format 1 has no `format` or `sources` key, and its relative image paths start at the working directory.
MANIFEST_FORMAT_VERSION = 2
MORPHABLE_MODEL_FILENAME = "ict_head.npz"
RECOGNIZER_FILENAME = "identity_mfn.onnx"

# labels.json is a released format, so its keys must not change with the field names.
_STORED_KEY_BY_FIELD = {
    "path": "path",
    "mask_path": "mask",
    "person": "person",
    "capture_group": "sitting",
    "boxes": "boxes",
    "box": "box",
    "landmarks": "landmarks",
    "landmark_uncertainty": "spread",
    "is_test_split": "tested",
    "is_frontal_view": "is_front",
    "is_paper_crop": "is_cropped",
}
# -1 is any length.
_SHAPE_BY_ARRAY_FIELD = {"boxes": (-1, 5), "box": (4,), "landmarks": (LANDMARK_COUNT, 2)}
_TYPE_BY_SCALAR_FIELD = {
    "path": str,
    "mask_path": str,
    "person": str,
    "capture_group": str,
    "landmark_uncertainty": float | int,
    "is_test_split": bool | None,
    "is_frontal_view": bool,
    "is_paper_crop": bool,
}
_OPTIONAL_FIELDS = ("is_test_split", "is_frontal_view", "is_paper_crop")
_STORED_DECIMALS = 2

_HASH_BUCKET_COUNT = 16
_HELD_OUT_IMAGE_BUCKETS = 1
# Few people have several views, so a larger fraction of them is held out.
_HELD_OUT_PERSON_BUCKETS = 3


@dataclass(frozen=True, eq=False)
class LabeledImage:
    """An image file with the fields of its `FaceLabels`."""

    path: Path
    mask_path: Path
    """An image of the same size that is 255 on the person."""
    person: str
    """Empty if the identity is unknown."""
    capture_group: str
    """Equal for the images of a person that were captured together."""
    boxes: np.ndarray
    box: np.ndarray
    landmarks: np.ndarray
    landmark_uncertainty: float
    is_test_split: bool | None = None
    """Overrides the split by hash, as a dataset's protocol does."""
    is_frontal_view: bool = False
    """The image is known to be the frontal view of its capture group."""
    is_paper_crop: bool = False
    """The image already is the FFWM authors' crop."""

    @cached_property
    def is_held_out(self) -> bool:
        """Whether the image is in the validation split. The hash keeps all images of a person in the same split."""
        if self.is_test_split is not None:
            return self.is_test_split
        bucket = zlib.crc32((self.person or self.path.name).encode()) % _HASH_BUCKET_COUNT
        return bucket < (_HELD_OUT_PERSON_BUCKETS if self.person else _HELD_OUT_IMAGE_BUCKETS)


class DatasetSources(NamedTuple):
    """What `prepare` built a dataset from. The field names are stored keys."""

    options: dict[str, str]
    """The value of each option that was set, with resolved paths."""
    files: list[str]
    """The resolved paths of the images, videos and backgrounds that are in the dataset."""


@dataclass(frozen=True)
class DatasetManifest:
    directory: Path
    images: list[LabeledImage]
    background_paths: list[Path]
    sources: DatasetSources | None = None

    def get_split(self, held_out: bool) -> list[LabeledImage]:
        return [image for image in self.images if image.is_held_out == held_out]


def save_manifest(manifest: DatasetManifest) -> None:
    contents = {
        "format": MANIFEST_FORMAT_VERSION,
        "sources": manifest.sources._asdict() if manifest.sources else None,
        "photos": [_encode_image(image, manifest.directory) for image in manifest.images],
        "backgrounds": [str(path) for path in manifest.background_paths],
    }
    write_atomically(manifest.directory / MANIFEST_FILENAME, json.dumps(contents).encode())


def load_manifest(directory: Path) -> DatasetManifest:
    manifest_path = directory / MANIFEST_FILENAME
    if not manifest_path.is_file():
        raise Error(
            f"{directory} is not a prepared dataset: it has no {MANIFEST_FILENAME}. "
            "Run `frontalize-train prepare` first."
        )
    try:
        contents = json.loads(manifest_path.read_bytes())
        version = _validate_type("the top level", contents, dict).get("format", 1)
        if _validate_type("format", version, int) > MANIFEST_FORMAT_VERSION:
            raise Error(
                f"{manifest_path} has format {version}, from a newer release; "
                f"this release reads formats up to {MANIFEST_FORMAT_VERSION}. Upgrade frontalize-sdk."
            )
        return _decode_manifest(contents, directory, image_root=directory if version > 1 else Path())
    except (KeyError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise Error(
            f"{manifest_path} is damaged: {cause}. Restore it, or run `frontalize-train prepare` with --overwrite."
        ) from error


def _encode_image(image: LabeledImage, directory: Path) -> dict[str, Any]:
    """Return the JSON record of `image`. A path inside `directory` is stored relative to it, and others as absolute."""
    values = {field: getattr(image, field) for field in _STORED_KEY_BY_FIELD}
    values |= {field: values[field].round(_STORED_DECIMALS).tolist() for field in _SHAPE_BY_ARRAY_FIELD}
    root = directory.absolute()
    for field in ("path", "mask_path"):
        path = values[field].absolute()
        values[field] = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return {key: values[field] for field, key in _STORED_KEY_BY_FIELD.items()}


def _decode_manifest(contents: dict[str, Any], directory: Path, image_root: Path) -> DatasetManifest:
    images = [
        _decode_image(record, f"photos[{index}]", directory, image_root)
        for index, record in enumerate(_validate_type("photos", contents["photos"], list))
    ]
    background_paths = [Path(path) for path in _validate_type("backgrounds", contents["backgrounds"], list)]
    stored_sources = contents.get("sources")
    sources = DatasetSources(dict(stored_sources["options"]), list(stored_sources["files"])) if stored_sources else None
    return DatasetManifest(directory, images, background_paths, sources)


def _decode_image(record: Any, record_name: str, directory: Path, image_root: Path) -> LabeledImage:
    _validate_type(record_name, record, dict)
    values = {}
    for field, key in _STORED_KEY_BY_FIELD.items():
        name = f"{record_name}.{key}"
        if key not in record:
            if field not in _OPTIONAL_FIELDS:
                raise KeyError(name)
        elif field in _SHAPE_BY_ARRAY_FIELD:
            values[field] = _decode_array(name, record[key], _SHAPE_BY_ARRAY_FIELD[field])
        else:
            values[field] = _validate_type(name, record[key], _TYPE_BY_SCALAR_FIELD[field])
    values["path"] = image_root / values["path"]
    values["mask_path"] = directory / values["mask_path"]
    return LabeledImage(**values)


def _decode_array(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    with suppress(TypeError, ValueError):
        array = np.array(value, float)
        if array.shape == array.reshape(shape).shape and np.isfinite(array).all():
            return array
    raise ValueError(f"{name} is not an array of finite numbers with shape {str(shape).replace('-1', 'N')}")


def _validate_type(name: str, value: Any, expected_type: Any) -> Any:
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} has the unexpected type {type(value).__name__}")
    return value
