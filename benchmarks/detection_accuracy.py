"""Detection recall and false positives on WIDER FACE, and the landmark error on CFP's labeled profiles."""

from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.arguments import create_parser
from benchmarks.datasets import find_cfp_images, read_cfp_fiducials, read_wider_face_boxes
from ffwm.evaluation.evaluator import select_central_face
from sdk.geometry.boxes import compute_box_areas
from sdk.geometry.landmarks import CHIN, extract_five_points
from sdk.media.image_reader import read_image

# In pixels. A larger image is downscaled to this longer edge, and the minimum face height applies after that.
MAX_IMAGE_SIZE = 640
MIN_FACE_HEIGHT = 40
# Intersection over union. The gap between the two limits tolerates differences in box conventions.
MIN_MATCH_IOU = 0.4
MAX_FALSE_POSITIVE_IOU = 0.05
# Indices into CFP's 30 profile points.
CFP_JAW_START = 0
CFP_CHIN = 8
CFP_EYE = slice(12, 18)
CFP_NOSE_TIP = 21
CFP_MOUTH_CORNER = 25
# In percent of the distance from the eye to the chin.
MAX_LANDMARK_ERROR = 10


def compute_iou_matrix(first_boxes: np.ndarray, second_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of (N, 4) and (M, 4) boxes."""
    top_lefts = np.maximum(first_boxes[:, None, :2], second_boxes[:, :2])
    bottom_rights = np.minimum(first_boxes[:, None, 2:], second_boxes[:, 2:])
    intersections = (bottom_rights - top_lefts).clip(0).prod(2)
    return intersections / (compute_box_areas(first_boxes)[:, None] + compute_box_areas(second_boxes) - intersections)


def measure_detection(frontalizer: sdk.Frontalizer, annotation_path: Path, image_directory: Path) -> dict[str, float]:
    annotations = read_wider_face_boxes(annotation_path)
    is_face_detected = []
    false_positive_count = 0
    for image_name, (labeled_boxes, is_valid) in annotations.items():
        image = read_image(image_directory / image_name)
        scale = min(1, MAX_IMAGE_SIZE / max(image.shape[:2]))
        faces = frontalizer(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        expected_boxes = scale * labeled_boxes
        ious = compute_iou_matrix(expected_boxes, np.reshape([face.box for face in faces], (-1, 4)))
        is_required = is_valid & (expected_boxes[:, 3] - expected_boxes[:, 1] >= MIN_FACE_HEIGHT)
        is_face_detected += (ious[is_required].max(1, initial=0) > MIN_MATCH_IOU).tolist()
        false_positive_count += int((ious.max(0, initial=0) < MAX_FALSE_POSITIVE_IOU).sum())
    return {
        "WIDER FACE images": len(annotations),
        f"faces of {MIN_FACE_HEIGHT} px or more": len(is_face_detected),
        "recall, %": 100 * float(np.mean(is_face_detected)),
        "false positives per 100 images": 100 * false_positive_count / len(annotations),
    }


def compute_profile_error(landmarks: np.ndarray, fiducials: np.ndarray) -> float:
    """Return the mean error at the visible eye, nose tip, mouth corner and chin, in percent of eye to chin.

    `landmarks` is the SDK's (68, 2) and `fiducials` is CFP's (30, 2), both in image pixels.
    """
    left_eye, right_eye, nose_tip, left_mouth_corner, right_mouth_corner = extract_five_points(landmarks)
    is_facing_right = fiducials[CFP_NOSE_TIP, 0] > fiducials[CFP_JAW_START, 0]
    eye, mouth_corner = (left_eye, left_mouth_corner) if is_facing_right else (right_eye, right_mouth_corner)
    expected_eye = fiducials[CFP_EYE].mean(0)
    expected_points = np.vstack([expected_eye, fiducials[[CFP_NOSE_TIP, CFP_MOUTH_CORNER, CFP_CHIN]]])
    distances = np.linalg.norm(np.array([eye, nose_tip, mouth_corner, landmarks[CHIN]]) - expected_points, axis=1)
    return float(100 * distances.mean() / np.linalg.norm(expected_eye - fiducials[CFP_CHIN]))


def measure_profile_landmarks(frontalizer: sdk.Frontalizer, cfp_directory: Path) -> dict[str, float]:
    errors = []
    for _, path in find_cfp_images(cfp_directory, "profile/*"):
        image = read_image(path)
        face = select_central_face(frontalizer(image), image)
        errors.append(compute_profile_error(face.landmarks, read_cfp_fiducials(path)) if face else np.inf)
    return {
        "CFP profiles": len(errors),
        "detected, %": 100 * float(np.isfinite(errors).mean()),
        "median landmark error, %": float(np.median(errors)),
        f"undetected or error over {MAX_LANDMARK_ERROR}%, %": 100
        * float(np.greater(errors, MAX_LANDMARK_ERROR).mean()),
    }


def main() -> None:
    parser = create_parser(__doc__)
    description = "an annotation file such as wider_face_val_bbx_gt.txt, and the directory that its paths start from"
    parser.add_argument("--wider-face", type=Path, nargs=2, metavar=("FILE", "DIR"), help=description)
    parser.add_argument("--cfp", type=Path, metavar="DIR", help="with Data/Images and Data/Fiducials")
    arguments = parser.parse_args()
    if not (arguments.wider_face or arguments.cfp):
        parser.error("at least one of --wider-face and --cfp is required")
    cv2.setNumThreads(1)
    frontalizer = sdk.Frontalizer(threads=1)
    metrics: dict[str, float] = {}
    if arguments.wider_face:
        metrics |= measure_detection(frontalizer, *arguments.wider_face)
    if arguments.cfp:
        metrics |= measure_profile_landmarks(frontalizer, arguments.cfp)
    for name, value in metrics.items():
        print(f"{name:36}{round(value, 1):8}")


if __name__ == "__main__":
    main()
