"""The SDK's result type."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sdk.geometry.pose import Pose
from sdk.quality import estimate_quality


@dataclass(frozen=True, eq=False)
class Face:
    """One frontalized face of a frame."""

    image: np.ndarray = field(repr=False)
    """BGR uint8, (size, size, 3). At size 128, `image[8:120, 8:120]` is a standard ArcFace crop.

    In a stream with a `recognizer`, the first access runs the identity refinement."""
    visibility: np.ndarray = field(repr=False)
    """float32, (size, size): 1 where that point of `image` is visible in the frame, 0 where it is synthesized."""
    box: tuple[float, float, float, float]
    """x0, y0, x1, y1 in frame pixels."""
    score: float
    """The confidence that this is a face, 0..1."""
    landmarks: np.ndarray = field(repr=False)
    """float32, (68, 2): x and y in frame pixels, in iBUG order."""
    yaw: float
    """Degrees, positive when the nose points to the image's right."""
    pitch: float
    """Degrees, positive when the top of the head rotates away from the camera."""
    roll: float
    """Degrees, positive clockwise in the image."""
    track_id: int | None = None
    """Constant while a stream tracks one face, and None outside a stream."""
    embedding: np.ndarray | None = field(default=None, repr=False)
    """float32, (D,): the `recognizer`'s unit vector for the face as photographed. None without a `recognizer`."""

    @cached_property
    def unrefined_image(self) -> np.ndarray:
        """`image` before identity refinement. Reading it never runs the recognizer."""
        return self.image

    @cached_property
    def quality(self) -> float:
        """The predicted identity similarity of `unrefined_image` and the person, 0..1. Computed on first access."""
        pose = Pose(self.yaw, self.pitch, self.roll)
        return estimate_quality(self.unrefined_image, self.visibility, self.landmarks, pose)

    def __getstate__(self) -> dict[str, object]:
        """Run a deferred refinement, because its networks cannot be pickled."""
        state = {"image": self.image, **vars(self)}
        state.pop("_refine_image", None)
        return state

    # Hidden from type checkers, which would otherwise accept every attribute name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> np.ndarray:
            """Compute the `image` of a face from `defer_refinement`. Python calls this for a missing attribute only."""
            state = vars(self)
            if name == "image" and (refine_image := state.get("_refine_image")):
                # If several threads get here, all return the first result.
                state.setdefault("image", refine_image(self.unrefined_image))
                state.pop("_refine_image", None)
            return object.__getattribute__(self, name)


def defer_refinement(face: Face, refine_image: Callable[[np.ndarray], np.ndarray]) -> Face:
    """Return a copy of `face` whose `image` is `refine_image(face.image)`, computed on first access."""
    deferred_face = replace(face)
    state = vars(deferred_face)
    state.update(unrefined_image=state.pop("image"), _refine_image=refine_image)
    return deferred_face
