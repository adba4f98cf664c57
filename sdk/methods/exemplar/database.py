"""The exemplar database and its file format."""

import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdk.errors import Error
from sdk.geometry.landmarks import LANDMARK_COUNT, extract_five_points

FORMAT_VERSION = 1
BUNDLED_DATABASE_PATH = Path(__file__).with_name("shipped.npz")
MAX_EXEMPLAR_COUNT = 100_000
# Three times the largest float64 landmark array, which covers both landmark arrays and the indices.
_MAX_UNCOMPRESSED_BYTES = MAX_EXEMPLAR_COUNT * LANDMARK_COUNT * 2 * 8 * 3
# In the units of the stored coordinates, which are arbitrary.
_MAX_COORDINATE = 1e12
_MIN_FACE_EXTENT = 1e-9
_ARRAY_KEYS = ("format", "turned", "frontal", "partner")
_REBUILD_HINT = "Build a database with `frontalize exemplars`."
_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,  # numpy parses an array's header with Python's tokenizer.
)


@dataclass(frozen=True, eq=False)
class ExemplarDatabase:
    """Landmarks of faces in any pose, each paired with the same face's frontal landmarks.

    Landmarks may have any translation and scale. The mirror image of each pair is an exemplar too.
    """

    posed_landmarks: np.ndarray
    """(N, 68, 2), stored as `turned`."""
    frontal_landmarks: np.ndarray
    """(M, 68, 2), stored as `frontal`."""
    frontal_indices: np.ndarray
    """(N,), stored as `partner`: each exemplar's index in `frontal_landmarks`."""

    def __len__(self) -> int:
        return len(self.posed_landmarks)

    def save(self, path: Path) -> None:
        if len(self) > MAX_EXEMPLAR_COUNT:
            raise Error(f"Cannot save {len(self):,} exemplars: a database holds at most {MAX_EXEMPLAR_COUNT:,}.")
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                format=FORMAT_VERSION,
                turned=_encode_landmarks(self.posed_landmarks),
                frontal=_encode_landmarks(self.frontal_landmarks),
                partner=self.frontal_indices.astype("<i4"),
            )

    @staticmethod
    def load(path: Path) -> "ExemplarDatabase":
        arrays = _read_arrays(path)
        version = arrays.get("format", np.array(0))
        if version.shape or version.dtype.kind not in "iu" or version < 1:
            raise Error(f"{path} is not an exemplar database: it has no positive integer `format`. {_REBUILD_HINT}")
        if version > FORMAT_VERSION:
            raise Error(
                f"{path} has database format {version}, from a newer release; this one reads format {FORMAT_VERSION}. "
                "Upgrade frontalize-sdk."
            )
        posed_landmarks = _decode_landmarks(path, arrays, "turned")
        frontal_landmarks = _decode_landmarks(path, arrays, "frontal")
        indices = arrays.get("partner", np.empty(0))
        has_index_per_exemplar = indices.shape == (len(posed_landmarks),) and indices.dtype.kind in "iu"
        if not has_index_per_exemplar or indices.min() < 0 or indices.max() >= len(frontal_landmarks):
            raise Error(
                f"{path} is damaged: `partner` must hold {len(posed_landmarks)} integers "
                f"from 0 to {len(frontal_landmarks) - 1}. {_REBUILD_HINT}"
            )
        return ExemplarDatabase(posed_landmarks, frontal_landmarks, indices)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise Error(f"There is no exemplar database at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(entry.file_size for entry in archive.infolist())
            if byte_count > _MAX_UNCOMPRESSED_BYTES:
                raise Error(
                    f"{path} is too large: it expands to {byte_count:,} bytes, and a database of at most "
                    f"{MAX_EXEMPLAR_COUNT:,} exemplars is limited to {_MAX_UNCOMPRESSED_BYTES:,}."
                )
            return {
                key: np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False)
                for key in _ARRAY_KEYS
                if f"{key}.npy" in archive.namelist()
            }
    except _READ_ERRORS as error:
        raise Error(f"{path} is damaged, or is not an exemplar database ({error}). {_REBUILD_HINT}") from error


def _encode_landmarks(landmarks: np.ndarray) -> np.ndarray:
    """Return (N, 68, 2) `landmarks` as float16, with each face centered and scaled to -1..1."""
    centered = landmarks - landmarks.mean(1, keepdims=True)
    return (centered / np.abs(centered).max((1, 2), keepdims=True)).astype(np.float16)


def _decode_landmarks(path: Path, arrays: dict[str, np.ndarray], key: str) -> np.ndarray:
    """Validate the array `key` of the file at `path`, and return it as float64 (N, 68, 2) landmarks."""
    landmarks = arrays.get(key, np.empty(0))
    if landmarks.shape[1:] != (LANDMARK_COUNT, 2) or landmarks.dtype.kind not in "fiu" or not len(landmarks):
        raise Error(
            f"{path} is damaged: `{key}` is {landmarks.dtype} {landmarks.shape}, not N x 68 x 2 numbers. "
            f"{_REBUILD_HINT}"
        )
    if len(landmarks) > MAX_EXEMPLAR_COUNT:
        raise Error(
            f"{path} is too large: `{key}` has {len(landmarks):,} faces, "
            f"and a database holds at most {MAX_EXEMPLAR_COUNT:,}."
        )
    landmarks = landmarks.astype(np.float64)
    if not -_MAX_COORDINATE < landmarks.min() <= landmarks.max() < _MAX_COORDINATE:
        raise Error(
            f"{path} is damaged: `{key}` contains NaN or a magnitude of {_MAX_COORDINATE:.0e} or more. {_REBUILD_HINT}"
        )
    if (np.ptp(extract_five_points(landmarks.swapaxes(0, 1)), axis=0).max(1) < _MIN_FACE_EXTENT).any():
        raise Error(f"{path} is damaged: `{key}` contains a face whose eyes, nose and mouth coincide. {_REBUILD_HINT}")
    return landmarks
