"""YuNet followed by OpenSeeFace: a public face detector and landmark network that the benchmarks compare with.

It runs each network once and pads the frame no more than YuNet requires, as a real-time application would.
It is separate from `TeacherLabeler`, so that a change to the labeling does not move the baseline.
"""

from pathlib import Path

import cv2
import numpy as np

from ffwm.data.labels import find_most_central_box
from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.boxes import compute_box_sizes, suppress_non_maxima
from sdk.geometry.pose import estimate_pose
from sdk.identity.alignment import align_for_recognizer
from sdk.imaging.resampling import warp_crop
from sdk.inference.onnx_runtime import OnnxRuntimeRunner

# In pixels: the longer edge of the detector's input, and the cell size of each of its output levels.
_DETECTOR_INPUT_SIZE = 320
_DETECTOR_STRIDES = (8, 16, 32)
_MIN_DETECTION_SCORE = 0.5
# For an image that is known to contain a face. The margin, a fraction of its longer edge, keeps the face in range.
_MIN_PORTRAIT_SCORE = 0.3
_PORTRAIT_MARGIN = 0.35
_LANDMARK_CROP_SIZE = 224
# The landmark crop's edge length in box sizes, and its center in fractions of the box's width and height.
_LANDMARK_CROP_SCALE = 1.15
_LANDMARK_CROP_CENTER = (0.5, 0.55)
_IMAGENET_MEAN = np.array([123.7, 116.3, 103.5], np.float32)
_IMAGENET_STD = np.array([58.4, 57.1, 57.4], np.float32)
# OpenSeeFace's 66 points have no inner mouth corners, so the outer ones are repeated.
_IBUG_FROM_OPENSEEFACE = np.r_[:48, 58, 48:53, 62, 53:66]
_HEATMAP_SIZE = 28
# OpenSeeFace encodes a landmark's offset from its heatmap cell as sigmoid(_OFFSET_GAIN * offset).
_OFFSET_GAIN = 16
_SIGMOID_EPSILON = 1e-6


class ReferencePipeline:
    """Frames are (H, W, 3) BGR uint8, and all coordinates are in frame pixels. It uses one thread."""

    def __init__(self, model_directory: Path) -> None:
        self._detector = OnnxRuntimeRunner(model_directory / "yunet_detector.onnx", threads=1)
        self._landmarker = OnnxRuntimeRunner(model_directory / "openseeface_landmarks.onnx", threads=1)

    def locate_faces(self, frame: np.ndarray) -> list[np.ndarray]:
        """Return the (68, 2) landmarks of each face."""
        return [self._predict_landmarks(frame, box) for box in self._detect_boxes(frame, _MIN_DETECTION_SCORE)]

    def align_portrait(self, image: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Return the most central face as a (128, 128, 3) recognizer crop, and its yaw. None if there is no face."""
        margin = round(_PORTRAIT_MARGIN * max(image.shape[:2]))
        padded_image = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
        boxes = self._detect_boxes(padded_image, _MIN_PORTRAIT_SCORE) - margin
        if not len(boxes):
            return None
        landmarks = self._predict_landmarks(image, boxes[find_most_central_box(boxes, image)])
        return align_for_recognizer(image, landmarks), estimate_pose(landmarks).yaw

    def _detect_boxes(self, frame: np.ndarray, min_score: float) -> np.ndarray:
        """Return (N, 4) boxes."""
        scale = _DETECTOR_INPUT_SIZE / max(frame.shape[:2])
        image = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        bottom_padding, right_padding = (-length % _DETECTOR_STRIDES[-1] for length in image.shape[:2])
        image = cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
        # One output per level for the class scores, then the objectness, the boxes and the keypoints.
        outputs = _run_on_image(self._detector, image)
        detections = []
        for level, stride in enumerate(_DETECTOR_STRIDES):
            class_scores, objectness, regressions = outputs[level :: len(_DETECTOR_STRIDES)][:3]
            scores = np.sqrt(class_scores.clip(0, 1) * objectness.clip(0, 1))[:, 0]
            cell_indices = np.flatnonzero(scores > min_score)
            rows, columns = np.divmod(cell_indices, image.shape[1] // stride)
            centers = np.column_stack([columns, rows]) + regressions[cell_indices, :2]
            half_extents = np.exp(regressions[cell_indices, 2:]) / 2
            boxes = np.hstack([centers - half_extents, centers + half_extents]) * stride / scale
            detections.append(np.column_stack([boxes, scores[cell_indices]]))
        return suppress_non_maxima(np.vstack(detections))[:, :4]

    def _predict_landmarks(self, frame: np.ndarray, box: np.ndarray) -> np.ndarray:
        center = box[:2] + (box[2:] - box[:2]) * _LANDMARK_CROP_CENTER
        edge_length = float(_LANDMARK_CROP_SCALE * compute_box_sizes(box))
        crop_matrix = compute_square_matrix(center, edge_length, _LANDMARK_CROP_SIZE)
        crop = cv2.cvtColor(warp_crop(frame, crop_matrix, _LANDMARK_CROP_SIZE), cv2.COLOR_BGR2RGB)
        output = _run_on_image(self._landmarker, (crop - _IMAGENET_MEAN) / _IMAGENET_STD)[0]
        heatmaps, y_offset_maps, x_offset_maps = output.reshape(3, -1, _HEATMAP_SIZE**2)
        cell_indices = heatmaps.argmax(1, keepdims=True)
        encoded_offsets = np.hstack(
            [np.take_along_axis(maps, cell_indices, 1) for maps in (x_offset_maps, y_offset_maps)]
        ).clip(_SIGMOID_EPSILON, 1 - _SIGMOID_EPSILON)
        offsets = (np.log(encoded_offsets) - np.log1p(-encoded_offsets)) / _OFFSET_GAIN
        rows, columns = np.divmod(cell_indices, _HEATMAP_SIZE)
        points = (np.hstack([columns, rows]) / (_HEATMAP_SIZE - 1) + offsets) * (_LANDMARK_CROP_SIZE - 1)
        return transform_points(points[_IBUG_FROM_OPENSEEFACE], cv2.invertAffineTransform(crop_matrix))


def _run_on_image(runner: OnnxRuntimeRunner, image: np.ndarray) -> list[np.ndarray]:
    """Run an NCHW model on one (H, W, 3) `image`, and return its outputs without their batch axis."""
    (input_name,) = runner.input_shapes
    batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
    return [output[0] for output in runner.run({input_name: batch}).values()]
