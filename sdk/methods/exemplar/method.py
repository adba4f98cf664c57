"""The `Method` behind "exemplar" and "exemplar-paper"."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdk.geometry.pose import Pose
from sdk.methods.base import FrontalView, Method
from sdk.methods.exemplar.database import BUNDLED_DATABASE_PATH, ExemplarDatabase
from sdk.methods.exemplar.dense_warp import DenseWarper
from sdk.methods.exemplar.mesh_warp import MeshWarper


class ExemplarMethod(Method):
    """Warps each face on the CPU. `model` is the database's path, or None for the bundled database."""

    def __init__(self, model: Path | None, size: int, use_mesh_warp: bool) -> None:
        database = ExemplarDatabase.load(model or BUNDLED_DATABASE_PATH)
        self._warper = MeshWarper(database, size) if use_mesh_warp else DenseWarper(database, size)

    def frontalize_faces(
        self, frames: Sequence[np.ndarray], landmarks: np.ndarray, poses: Sequence[Pose]
    ) -> list[FrontalView]:
        return [self._warper.frontalize_face(*face) for face in zip(frames, landmarks, poses, strict=True)]

    def close(self) -> None:
        """Do nothing: this method has no network."""
