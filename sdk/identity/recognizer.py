"""The user's face recognizer on a backend."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.common.batching import MAX_BATCH_SIZE, split_into_batches
from sdk.common.redaction import redact_missing_path
from sdk.errors import Error
from sdk.identity.alignment import ARCFACE_SLICE, align_profile_for_recognizer
from sdk.identity.temporary_models import write_temporary_model
from sdk.inference.network import Network

_MIN_EMBEDDING_NORM = 1e-12


class _Networks(NamedTuple):
    embedding: Network
    gradient: Network


class Recognizer:
    """The embeddings and input gradients of an ArcFace-style ONNX file. It is thread-safe.

    It releases its networks when it is garbage-collected, because a `Face` may need them after `Frontalizer.close`.
    """

    def __init__(self, path: Path, backend: str, threads: int | None) -> None:
        if not os.path.isfile(path):
            raise Error(f"There is no recognizer file at {redact_missing_path(path)}.")
        if not find_spec("onnx"):
            raise Error("The recognizer option needs the onnx package. Run `pip install onnx`.")
        self._path = path.absolute()
        self._backend = backend
        self._threads = threads
        self._load_networks()

    def embed_faces(self, frame: np.ndarray, landmarks: np.ndarray) -> list[np.ndarray]:
        """Return a float32 (D,) unit vector for each face of a BGR `frame`, given their (N, 68, 2) `landmarks`.

        It is the normalized sum of the embeddings of the aligned face and of its mirror image.
        """
        embeddings: list[np.ndarray] = []
        for batch in split_into_batches(len(landmarks), MAX_BATCH_SIZE // 2):
            crops = np.stack([align_profile_for_recognizer(frame, points) for points in landmarks[batch]])
            crops = crops[:, ARCFACE_SLICE, ARCFACE_SLICE]
            outputs = self._get_networks().embedding.run({"images": np.concatenate([crops, crops[:, :, ::-1]])})
            embeddings += map(normalize_embedding, outputs["embeddings"].reshape(2, len(crops), -1).sum(0))
        return embeddings

    def compute_gradient(self, crop: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the (3, 112, 112) gradient of the cosine of a (112, 112, 3) BGR uint8 `crop` with a unit `target`."""
        inputs = {"images": np.ascontiguousarray(crop[None]), "targets": target[None]}
        return self._get_networks().gradient.run(inputs)["gradients"][0]

    def _get_networks(self) -> _Networks:
        # A `Network` would reopen its file in a forked child, but the generated files are deleted after loading.
        if self._owner_pid != os.getpid() and self._backend == "cpu":
            self._load_networks()
        return self._networks

    def _load_networks(self) -> None:
        from sdk.identity.conversion import convert_recognizer  # Imported here because onnx is an optional dependency.

        networks = []
        for name, serialized_model in convert_recognizer(self._path)._asdict().items():
            with write_temporary_model(serialized_model, f"recognizer-{name}.onnx") as path:
                networks.append(Network(path, self._threads, self._backend))
        self._networks = _Networks(*networks)
        self._owner_pid = os.getpid()


def normalize_embedding(embedding: np.ndarray) -> np.ndarray:
    """Return `embedding` as a flat float32 vector of unit length."""
    vector = embedding.astype(np.float32).ravel()
    return vector / max(float(np.linalg.norm(vector)), _MIN_EMBEDDING_NORM)
