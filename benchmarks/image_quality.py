"""Image quality metrics for artifacts that a recognizer ignores, on the London Set's test people and on FairFace.

The ratios compare the results with the same people's real frontal images, which YuNet and OpenSeeFace align.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.arguments import add_methods_option, add_teachers_option, create_parser
from benchmarks.datasets import LONDON_TEST_PEOPLE, find_london_images, read_fairface_labels
from benchmarks.reference_pipeline import ReferencePipeline
from ffwm.evaluation.evaluator import select_central_face
from ffwm.evaluation.lighting import compute_lightness_differences, convert_to_lab
from sdk.geometry.alignment import CROP_SIZE
from sdk.media.image_reader import read_image

# Rows and columns of the 128 px aligned face.
MIDLINE_REGION = np.s_[36:108, 56:72]
NOSE_REGION = np.s_[36:88, 52:76]
EYE_REGION = np.s_[48:70, 34:94]
ARCFACE_REGION = np.s_[8:120, 8:120]
# The sigmas of each difference-of-Gaussians filter, in pixels.
CHROMA_ARTIFACT_SIGMAS = (0.5, 3.0)
DETAIL_SIGMAS = (0.5, 1.5)
# BGR: green and magenta.
BACKGROUND_COLORS = np.array([[150, 230, 150], [230, 150, 230]], np.uint8)
# In gray levels. The wall is vignetted, so it is recognized by its lack of chroma and not by one color.
MIN_WALL_LEVEL = 150
MAX_WALL_CHANNEL_DIFFERENCE = 12
FAIRFACE_IMAGE_COUNT = 1000
# A frontal face is passed through, and would dilute the lightness bias.
MIN_FAIRFACE_YAW_DEGREES = 30


def frontalize_portrait(frontalizer: sdk.Frontalizer, image: np.ndarray) -> np.ndarray:
    face = select_central_face(frontalizer(image), image)
    if face is None:
        raise SystemExit("The SDK found no face in a London Set image; the metrics need a result for every image.")
    return face.image


def segment_background(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) mask of the London Set's wall: the light gray pixels that are connected to the top row."""
    has_background_color = (image.min(2) >= MIN_WALL_LEVEL) & (np.ptp(image, axis=2) <= MAX_WALL_CHANNEL_DIFFERENCE)
    _, component_labels = cv2.connectedComponents(has_background_color.astype(np.uint8), connectivity=4)
    return has_background_color & np.isin(component_labels, component_labels[0])


def measure_background_leakage(frontalizer: sdk.Frontalizer, image: np.ndarray) -> float:
    """Return the fraction of a change in the background's color that appears on the result's midline."""
    is_background = segment_background(image)[..., None]
    first_color, second_color = (
        frontalize_portrait(frontalizer, np.where(is_background, color, image))[MIDLINE_REGION].mean((0, 1))
        for color in BACKGROUND_COLORS
    )
    background_change = BACKGROUND_COLORS[0].astype(float) - BACKGROUND_COLORS[1]
    # Only the chroma counts, so that a small change in the result's brightness is ignored.
    chroma_axis = background_change - background_change.mean()
    return float((first_color - second_color) @ chroma_axis / (background_change @ chroma_axis))


def apply_band_pass(channels: np.ndarray, sigmas: tuple[float, float]) -> np.ndarray:
    fine, coarse = (cv2.GaussianBlur(channels, (0, 0), sigma) for sigma in sigmas)
    return fine - coarse


def measure_chroma_artifacts(face: np.ndarray) -> float:
    return float(np.abs(apply_band_pass(convert_to_lab(face)[..., 1:], CHROMA_ARTIFACT_SIGMAS)[NOSE_REGION]).mean())


def measure_eye_detail(face: np.ndarray) -> float:
    return float(np.abs(apply_band_pass(convert_to_lab(face)[..., 0], DETAIL_SIGMAS)[EYE_REGION]).mean())


def compute_metric_ratio(
    measure_face: Callable[[np.ndarray], float], results: list[np.ndarray], real_faces: list[np.ndarray]
) -> float:
    return float(np.mean(list(map(measure_face, results))) / np.mean(list(map(measure_face, real_faces))))


def measure_registered_psnr(result: np.ndarray, real_face: np.ndarray) -> float:
    """Return the PSNR in dB after an affine registration, which removes the difference between the two alignments."""
    result_lightness, real_lightness = (convert_to_lab(face)[..., 0] for face in (result, real_face))
    initial_matrix = np.eye(2, 3, dtype=np.float32)
    _, matrix = cv2.findTransformECC(result_lightness, real_lightness, initial_matrix, cv2.MOTION_AFFINE)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    registered_face = cv2.warpAffine(real_face, matrix, (CROP_SIZE, CROP_SIZE), flags=flags)
    return cv2.PSNR(result[ARCFACE_REGION], registered_face[ARCFACE_REGION])


def measure_london_metrics(
    frontalizer: sdk.Frontalizer, reference: ReferencePipeline, directory: Path
) -> dict[str, float]:
    frontal_images, three_quarter_images, profile_images = (
        [read_image(path) for _, path in find_london_images(directory, view_suffix, LONDON_TEST_PEOPLE)]
        for view_suffix in ("front", "3quarter", "profile")
    )
    real_faces = []
    psnrs = []
    for image in frontal_images:
        if alignment := reference.align_portrait(image):
            real_faces.append(alignment[0])
            psnrs.append(measure_registered_psnr(frontalize_portrait(frontalizer, image), alignment[0]))
    profile_results = [frontalize_portrait(frontalizer, image) for image in profile_images]
    non_frontal_results = profile_results + [frontalize_portrait(frontalizer, image) for image in three_quarter_images]
    leakages = [measure_background_leakage(frontalizer, image) for image in profile_images]
    return {
        "background leakage, %": 100 * float(np.mean(leakages)),
        "chroma artifacts, ratio": compute_metric_ratio(measure_chroma_artifacts, profile_results, real_faces),
        "eye detail, ratio": compute_metric_ratio(measure_eye_detail, non_frontal_results, real_faces),
        "frontal PSNR, dB": float(np.median(psnrs)),
    }


def measure_lightness_bias(frontalizer: sdk.Frontalizer, label_path: Path) -> float:
    """Return the largest magnitude, over FairFace's race groups, of the skin's mean signed change in L*."""
    differences_by_group = defaultdict(list)
    for label in read_fairface_labels(label_path)[:FAIRFACE_IMAGE_COUNT]:
        image = read_image(label_path.parent / label.relative_path)
        face = select_central_face(frontalizer(image), image)
        if face and abs(face.yaw) >= MIN_FAIRFACE_YAW_DEGREES:
            differences = compute_lightness_differences(image, face.landmarks, face.image)
            differences_by_group[label.race].append(differences.mean())
    return float(np.abs([np.mean(differences) for differences in differences_by_group.values()]).max())


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--london", type=Path, required=True, metavar="DIR", help="the Face Research Lab London Set")
    parser.add_argument("--fairface", type=Path, metavar="FILE", help="fairface_label_val.csv, next to val/")
    add_teachers_option(parser)
    add_methods_option(parser)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    reference = ReferencePipeline(arguments.teachers)
    for method in arguments.methods:
        frontalizer = sdk.Frontalizer(method, threads=1)
        metrics = measure_london_metrics(frontalizer, reference, arguments.london)
        if arguments.fairface:
            metrics["lightness bias, L*"] = measure_lightness_bias(frontalizer, arguments.fairface)
        for name, value in metrics.items():
            print(f"{method:16}{name:26}{value:7.2f}", flush=True)


if __name__ == "__main__":
    main()
