"""Labeling images with the SDK's bundled networks, for use without the teacher networks."""

import cv2
import numpy as np

from ffwm.data.labels import FaceLabels, find_most_central_box
from sdk.detection.locator import FaceLocator
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.landmarks import INNER_FACE
from sdk.geometry.pose import estimate_pose
from sdk.imaging.resampling import warp_crop

# GrabCut runs on a crop of this size, at this scale relative to the edge preset's crop.
_GRABCUT_SIZE_PIXELS = 112
_GRABCUT_SCALE = 0.5
_GRABCUT_ITERATION_COUNT = 2
# The shape that OpenCV requires of the color models.
_GRABCUT_MODEL_SHAPE = (1, 65)
# The lower jaw line and the inner face.
_FACE_HULL_LANDMARKS = np.r_[4:13, INNER_FACE]

# The typical head and neck, in the pixels of the GrabCut crop.
_HEAD_CENTER_Y = 50
_HEAD_RADIUS_X = 25
_HEAD_RADIUS_Y = 36
_PROFILE_HEAD_SHIFT_X = 5
_PROFILE_HEAD_EXTRA_RADIUS_X = 6
_NECK_TOP_Y = 70
_NECK_HALF_WIDTH = 14
# The larger region that may also belong to the person, in the same pixels.
_OUTER_CENTER_Y = 56
_OUTER_EXTRA_RADIUS_X = 16
_OUTER_RADIUS_Y = 54
_SHOULDER_HALF_WIDTH = 34


class BundledLabeler:
    def __init__(self) -> None:
        self._locator = FaceLocator("cpu", threads=1, min_face=None)

    def label_faces(self, image: np.ndarray) -> FaceLabels | None:
        """Return the labels of an (H, W, 3) BGR `image`, or None if it has no face."""
        detections = self._locator.locate_faces(image)
        if not len(detections.boxes):
            return None
        index = find_most_central_box(detections.boxes, image)
        boxes = np.c_[detections.boxes, detections.scores]
        return FaceLabels(boxes, detections.boxes[index], detections.landmarks[index], landmark_uncertainty=0.0)

    def segment_person(self, image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Return an (H, W) uint8 mask that is 255 on the head and neck at (68, 2) `landmarks`, by GrabCut."""
        pose = estimate_pose(landmarks)
        matrix = _GRABCUT_SCALE * compute_edge_crop_matrix(landmarks, pose)
        matrix[:, 2] += (_GRABCUT_SIZE_PIXELS - _GRABCUT_SCALE * CROP_SIZE) / 2
        crop = warp_crop(image, matrix, _GRABCUT_SIZE_PIXELS, cv2.BORDER_REPLICATE)
        classes = _create_initial_classes(transform_points(landmarks[_FACE_HULL_LANDMARKS], matrix), pose.yaw)
        background_model = np.zeros(_GRABCUT_MODEL_SHAPE)
        foreground_model = np.zeros(_GRABCUT_MODEL_SHAPE)
        cv2.setRNGSeed(0)
        cv2.grabCut(
            crop,
            classes,
            (0, 0, 0, 0),
            background_model,
            foreground_model,
            _GRABCUT_ITERATION_COUNT,
            cv2.GC_INIT_WITH_MASK,
        )
        mask = cv2.medianBlur(np.isin(classes, (cv2.GC_FGD, cv2.GC_PR_FGD)).astype(np.uint8) * 255, 5)
        return cv2.warpAffine(mask, matrix, image.shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _create_initial_classes(face_points: np.ndarray, yaw: float) -> np.ndarray:
    """Return GrabCut's class of each pixel, from the typical head at `yaw` degrees and the hull of `face_points`."""
    size = _GRABCUT_SIZE_PIXELS
    sin_yaw = np.sin(np.radians(yaw))
    center_x = size // 2 - round(_PROFILE_HEAD_SHIFT_X * sin_yaw)
    radius_x = round(_HEAD_RADIUS_X + _PROFILE_HEAD_EXTRA_RADIUS_X * abs(sin_yaw))
    classes = np.full((size, size), cv2.GC_BGD, np.uint8)
    for pixel_class, center_y, radii, half_width in (
        (cv2.GC_PR_BGD, _OUTER_CENTER_Y, (radius_x + _OUTER_EXTRA_RADIUS_X, _OUTER_RADIUS_Y), _SHOULDER_HALF_WIDTH),
        (cv2.GC_PR_FGD, _HEAD_CENTER_Y, (radius_x, _HEAD_RADIUS_Y), _NECK_HALF_WIDTH),
    ):
        cv2.ellipse(classes, (center_x, center_y), radii, 0, 0, 360, pixel_class, -1)
        cv2.rectangle(classes, (center_x - half_width, _NECK_TOP_Y), (center_x + half_width, size), pixel_class, -1)
    hull_mask = cv2.fillConvexPoly(np.zeros_like(classes), cv2.convexHull(face_points.astype(np.int32)), 1)
    # Erode, because the hull of a profile includes the background between the brow, the nose and the chin.
    classes[cv2.erode(hull_mask, np.ones((7, 7), np.uint8)) > 0] = cv2.GC_FGD
    return classes
