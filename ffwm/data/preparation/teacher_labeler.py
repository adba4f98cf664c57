"""Labeling images with public teacher networks. Images are (H, W, 3) uint8 BGR."""

from pathlib import Path

import cv2
import numpy as np

from ffwm.data.labels import MIN_FACE_SCORE, FaceLabels, find_most_central_box
from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.landmarks import mirror_landmarks
from sdk.imaging.resampling import warp_crop
from sdk.inference.network import Network

# In pixels.
_DETECTOR_INPUT_SIZE = 320
_DETECTOR_STRIDES = (8, 16, 32)
_LANDMARKER_INPUT_SIZE = 224
_HEATMAP_SIZE = 28
_SEGMENTER_INPUT_SIZE = 256

# The edge length of the detector's input, relative to the image's longer edge.
_DETECTOR_PADDING_SCALE = 1.1
_MIN_DETECTION_SCORE = 0.25
_NMS_IOU_THRESHOLD = 0.3

_IMAGENET_MEAN = np.array([123.7, 116.3, 103.5], np.float32)
_IMAGENET_STD = np.array([58.4, 57.1, 57.4], np.float32)
_OPENSEEFACE_LANDMARK_COUNT = 66
# OpenSeeFace predicts each offset as the sigmoid of this multiple of it.
_OFFSET_LOGIT_SCALE = 16
# OpenSeeFace has one point for each mouth corner, where iBUG has an outer and an inner one.
_IBUG_FROM_OPENSEEFACE = np.r_[:48, 58, 48:53, 62, 53:66]
_INNER_MOUTH_CORNERS = [60, 64]
_UPPER_LIP_NEIGHBORS = [61, 63]
_LOWER_LIP_NEIGHBORS = [67, 65]
# An inner mouth corner lies this fraction of the way from the outer corner to its neighbors on the lips.
_INNER_CORNER_FRACTION = 0.25
# As a fraction of the box's width and height.
_LANDMARK_CROP_CENTER = (0.5, 0.55)
# Test-time augmentation: each crop's edge length in box sizes, and its roll in degrees. Each is also mirrored.
_LANDMARK_CROPS = ((1.15, 0), (1.05, 8), (1.27, -8))
# The remaining crops are skipped once the uncertainty is below this value.
_EARLY_STOP_UNCERTAINTY = 0.008


class TeacherLabeler:
    """YuNet, OpenSeeFace and MediaPipe's selfie segmenter, loaded from a directory of ONNX files."""

    def __init__(self, model_directory: Path) -> None:
        self._detector = Network(model_directory / "yunet_detector.onnx", threads=1)
        self._landmarker = Network(model_directory / "openseeface_landmarks.onnx", threads=1)
        self._segmenter = Network(model_directory / "mediapipe_selfie_mask.onnx", threads=1)

    def label_faces(self, image: np.ndarray) -> FaceLabels | None:
        """Return the labels of `image`, or None if no detection exceeds `MIN_FACE_SCORE`."""
        detections = self._detect_faces(image)
        confident_detections = detections[detections[:, 4] > MIN_FACE_SCORE]
        if not len(confident_detections):
            return None
        box = confident_detections[find_most_central_box(confident_detections, image), :4]
        return FaceLabels(detections, box, *self._estimate_landmarks(image, box))

    def segment_person(self, image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Return an (H, W) uint8 mask that is 255 on every person. The segmenter does not use `landmarks`."""
        resized = cv2.resize(image, (_SEGMENTER_INPUT_SIZE, _SEGMENTER_INPUT_SIZE), interpolation=cv2.INTER_AREA)
        mask = _run_network(self._segmenter, resized[..., ::-1] / np.float32(255))[0][0]
        return cv2.resize((mask * 255).astype(np.uint8), image.shape[1::-1])

    def _detect_faces(self, image: np.ndarray) -> np.ndarray:
        """Return (N, 5) detections in image pixels: x0, y0, x1, y1, score."""
        edge_length = _DETECTOR_PADDING_SCALE * max(image.shape[:2])
        matrix = compute_square_matrix(np.array(image.shape[1::-1]) / 2, edge_length, _DETECTOR_INPUT_SIZE)
        outputs = _run_network(self._detector, warp_crop(image, matrix, _DETECTOR_INPUT_SIZE))
        levels = []
        for stride, class_scores, objectness, regression in zip(
            _DETECTOR_STRIDES, outputs[:3], outputs[3:6], outputs[6:9], strict=True
        ):
            rows, columns = np.divmod(np.arange(len(regression)), _DETECTOR_INPUT_SIZE // stride)
            input_centers = (np.c_[columns, rows] + regression[:, :2]) * stride
            centers = transform_points(input_centers, cv2.invertAffineTransform(matrix))
            extents = np.exp(regression[:, 2:]) * stride * edge_length / _DETECTOR_INPUT_SIZE
            scores = np.sqrt(class_scores.clip(0, 1) * objectness.clip(0, 1))
            levels.append(np.c_[centers - extents / 2, extents, scores])
        # OpenCV's NMS takes x0, y0, width, height.
        detections = np.concatenate(levels)
        detections = detections[detections[:, 4] > _MIN_DETECTION_SCORE]
        retained_indices = cv2.dnn.NMSBoxes(
            detections[:, :4].tolist(), detections[:, 4].tolist(), _MIN_DETECTION_SCORE, _NMS_IOU_THRESHOLD
        )
        detections = detections[list(retained_indices)]
        detections[:, 2:4] += detections[:, :2]
        return detections

    def _estimate_landmarks(self, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the (68, 2) landmarks in image pixels, averaged over several crops, and their uncertainty."""
        extent = box[2:4] - box[:2]
        center = box[:2] + extent * _LANDMARK_CROP_CENTER
        predictions: list[np.ndarray] = []
        for scale, roll in _LANDMARK_CROPS:
            matrix = compute_square_matrix(center, scale * extent.max(), _LANDMARKER_INPUT_SIZE, roll)
            crop = warp_crop(image, matrix, _LANDMARKER_INPUT_SIZE)
            crop_predictions = [
                self._predict_landmarks(crop),
                mirror_landmarks(self._predict_landmarks(cv2.flip(crop, 1)), _LANDMARKER_INPUT_SIZE),
            ]
            predictions.extend(transform_points(np.array(crop_predictions), cv2.invertAffineTransform(matrix)))
            uncertainty = float(np.linalg.norm(np.std(predictions, 0), axis=1).mean() / extent.max())
            if uncertainty < _EARLY_STOP_UNCERTAINTY:
                break
        return (np.median(predictions, 0) + np.mean(predictions, 0)) / 2, uncertainty

    def _predict_landmarks(self, crop: np.ndarray) -> np.ndarray:
        """Return the (68, 2) landmarks of a (224, 224, 3) `crop`, in its pixels."""
        output = _run_network(self._landmarker, (crop[..., ::-1] - _IMAGENET_MEAN) / _IMAGENET_STD)[0]
        # Each landmark has a heatmap, a map of y offsets and a map of x offsets.
        maps = output.reshape(3, _OPENSEEFACE_LANDMARK_COUNT, -1)
        peak_indices = maps[0].argmax(1)
        _, y_offsets, x_offsets = maps[:, np.arange(_OPENSEEFACE_LANDMARK_COUNT), peak_indices].clip(1e-6, 1 - 1e-6)
        encoded_offsets = np.c_[x_offsets, y_offsets]
        offsets = (np.log(encoded_offsets) - np.log1p(-encoded_offsets)) / _OFFSET_LOGIT_SCALE
        peaks = np.c_[peak_indices % _HEATMAP_SIZE, peak_indices // _HEATMAP_SIZE] / (_HEATMAP_SIZE - 1)
        landmarks = ((_LANDMARKER_INPUT_SIZE - 1) * (peaks + offsets))[_IBUG_FROM_OPENSEEFACE]
        lip_midpoints = (landmarks[_UPPER_LIP_NEIGHBORS] + landmarks[_LOWER_LIP_NEIGHBORS]) / 2
        landmarks[_INNER_MOUTH_CORNERS] += _INNER_CORNER_FRACTION * (lip_midpoints - landmarks[_INNER_MOUTH_CORNERS])
        return landmarks


def _run_network(network: Network, image: np.ndarray) -> list[np.ndarray]:
    """Run `network` on one (H, W, 3) `image`, and return its outputs without the batch axis."""
    batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
    return [output[0] for output in network.run({"input": batch}).values()]
