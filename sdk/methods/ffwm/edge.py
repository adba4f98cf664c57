"""Frontalization by a model of the `edge` preset, whose inputs are a crop and its landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sdk.geometry.affine import scale_crop_matrix, transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix, snap_to_identity
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.imaging.resampling import resize_square, warp_crop, warp_inpainted_crop
from sdk.inference.parity import generate_test_images
from sdk.inference.runner import NamedArrays
from sdk.methods.base import FrontalView
from sdk.methods.ffwm.base import FfwmMethod, OutputSignature
from sdk.methods.ffwm.postprocessing import (
    apply_unsharp_mask,
    attenuate_out_of_frame_pixels,
    compute_detail_mask,
    convert_flow_to_pixels,
    upsample_with_detail,
)

_ALIGNMENT_TOLERANCE_PIXELS = 1.5


class EdgeInput(NamedTuple):
    """One face's network input. The first two fields are mirrored if the yaw is negative."""

    crop: np.ndarray
    """(128, 128, 3) BGR uint8."""
    landmarks: np.ndarray
    """(68, 2) float32, in crop pixels."""
    crop_matrix: np.ndarray
    """(2, 3), from the frame to the unmirrored crop."""
    in_frame_mask: np.ndarray | None
    """(128, 128) over the unmirrored crop, or None if the crop is inside the frame."""


class EdgeMethod(FfwmMethod):
    def frontalize_faces(
        self, frames: Sequence[np.ndarray], landmarks: np.ndarray, poses: Sequence[Pose]
    ) -> list[FrontalView]:
        inputs = list(map(prepare_edge_input, frames, landmarks, poses))
        outputs = self.network.run(
            {
                "crops": np.stack([face_input.crop for face_input in inputs]),
                "landmarks": np.stack([face_input.landmarks for face_input in inputs]),
            }
        )
        return [
            self._postprocess_face(frame, pose, face_input, {name: batch[index] for name, batch in outputs.items()})
            for index, (frame, pose, face_input) in enumerate(zip(frames, poses, inputs, strict=True))
        ]

    @staticmethod
    def create_test_inputs() -> NamedArrays:
        pose = Pose(45, 0, 0)
        landmarks = MEAN_FACE @ pose.to_rotation_matrix()[:2].T
        landmarks = transform_points(landmarks, compute_edge_crop_matrix(landmarks, pose))
        return {
            "crops": generate_test_images(2, CROP_SIZE, CROP_SIZE),
            "landmarks": np.array([landmarks] * 2, np.float32),
        }

    @staticmethod
    def get_output_signature(outputs: NamedArrays) -> OutputSignature:
        map_size = max([1, *np.shape(outputs.get("visibility", 0))[-1:]])
        return {
            "images": ("uint8", (CROP_SIZE, CROP_SIZE, 3)),
            "visibility": ("float32", (map_size, map_size)),
            "flow": ("float32", (2, map_size, map_size)),
            "shares": ("float32", (2, map_size, map_size)),
        }

    def _postprocess_face(
        self, frame: np.ndarray, pose: Pose, face_input: EdgeInput, outputs: NamedArrays
    ) -> FrontalView:
        image = apply_unsharp_mask(outputs["images"], pose)
        visibility = outputs["visibility"]
        if face_input.in_frame_mask is not None:
            x, y = convert_flow_to_pixels(outputs["flow"], CROP_SIZE)
            in_frame_mask = cv2.remap(_mirror_if_facing_left(face_input.in_frame_mask, pose), x, y, cv2.INTER_LINEAR)
            image = attenuate_out_of_frame_pixels(image, in_frame_mask, pose)
            visibility = visibility * in_frame_mask
        if self.size > CROP_SIZE:
            large_matrix = scale_crop_matrix(face_input.crop_matrix, self.size / CROP_SIZE)
            large_crop = _mirror_if_facing_left(warp_crop(frame, large_matrix, self.size, cv2.BORDER_REPLICATE), pose)
            blend_weights = outputs["shares"] * compute_detail_mask(visibility, pose)
            image = upsample_with_detail(image, face_input.crop, large_crop, outputs["flow"], blend_weights)
        image = resize_square(image, self.size)
        visibility = cv2.resize(visibility, (self.size, self.size)).clip(0, 1)
        return FrontalView(_mirror_if_facing_left(image, pose), _mirror_if_facing_left(visibility, pose))


def prepare_edge_input(frame: np.ndarray, landmarks: np.ndarray, pose: Pose) -> EdgeInput:
    """Crop the face with these (68, 2) `landmarks` from an (H, W, 3) `frame`."""
    crop_matrix = snap_to_identity(compute_edge_crop_matrix(landmarks, pose), frame, _ALIGNMENT_TOLERANCE_PIXELS)
    crop, in_frame_mask = warp_inpainted_crop(frame, crop_matrix)
    crop_landmarks = transform_points(landmarks, crop_matrix)
    if pose.yaw < 0:
        crop_landmarks = mirror_landmarks(crop_landmarks, CROP_SIZE)
    return EdgeInput(_mirror_if_facing_left(crop, pose), crop_landmarks.astype(np.float32), crop_matrix, in_frame_mask)


def _mirror_if_facing_left(image: np.ndarray, pose: Pose) -> np.ndarray:
    """The network accepts only a positive yaw, so other faces are mirrored before and after it."""
    return cv2.flip(image, 1) if pose.yaw < 0 else image
