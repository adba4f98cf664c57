"""The fraction of faces that are still detected, with the same landmarks, in a rotated, cropped or poorly lit image."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.arguments import create_parser
from sdk.geometry.affine import transform_points
from sdk.geometry.boxes import compute_box_centers
from sdk.geometry.landmarks import INNER_FACE
from sdk.media.discovery import find_images
from sdk.media.image_reader import read_image
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import add_gaussian_noise

MAX_IMAGES_PER_DIRECTORY = 40
# In pixels. Each image is scaled to this face height.
FACE_HEIGHT = 130
# The inner landmarks' mean error, as a fraction of the face height.
MAX_LANDMARK_ERROR = 0.05
ROTATED_FRAME_SIZE = (400, 300)
ROTATED_FRAME_COLOR = (90, 90, 90)
# In gray levels.
LOW_LIGHT_NOISE_SIGMA = 1
INFRARED_NOISE_SIGMA = 4
INFRARED_GAMMA = 0.6
# In box sizes: a crop boundary that lies outside any image.
UNBOUNDED = 9
RNG = np.random.default_rng(0)

PerturbedImage = tuple[np.ndarray, np.ndarray]
"""The new image, and the (2, 3) matrix from the original image to it."""


def rotate_image(degrees: float, image: np.ndarray, box: np.ndarray) -> PerturbedImage:
    """Rotate about the center of `box` in a random direction."""
    center = compute_box_centers(box)
    matrix = cv2.getRotationMatrix2D(center.tolist(), degrees * RNG.choice([-1, 1]), 1)
    matrix[:, 2] += np.divide(ROTATED_FRAME_SIZE, 2) - center
    return cv2.warpAffine(image, matrix, ROTATED_FRAME_SIZE, borderValue=ROTATED_FRAME_COLOR), matrix


def crop_image(bounds: list[float], image: np.ndarray, box: np.ndarray) -> PerturbedImage:
    """Crop to `bounds`: x0, y0, x1, y1 in fractions of `box`, from its top left corner."""
    left, top, right, bottom = (np.tile(box[:2], 2) + np.tile(box[2:] - box[:2], 2) * bounds).clip(0).astype(int)
    return image[top:bottom, left:right], np.array([[1, 0, -left], [0, 1, -top]])


def darken_image(gain: float, image: np.ndarray, box: np.ndarray) -> PerturbedImage:
    return add_gaussian_noise(image * gain, LOW_LIGHT_NOISE_SIGMA, RNG), np.eye(2, 3)


def simulate_infrared(bgr_gains: list[float], image: np.ndarray, box: np.ndarray) -> PerturbedImage:
    intensity = cv2.GaussianBlur(255 * (image[..., 2] / 255) ** INFRARED_GAMMA, (0, 0), 1)
    return add_gaussian_noise(intensity[..., None] * bgr_gains, INFRARED_NOISE_SIGMA, RNG), np.eye(2, 3)


PERTURBATIONS: dict[str, Callable[[np.ndarray, np.ndarray], PerturbedImage]] = {
    **{f"roll of {degrees} degrees": partial(rotate_image, degrees) for degrees in (45, 60, 90)},
    "face fills the frame": partial(crop_image, [0, 0, 1, 1]),
    "face exceeds the frame": partial(crop_image, [0.1, 0.2, 0.9, 0.92]),
    **{
        f"{fraction:.0%} cropped from one side": partial(crop_image, [fraction, -UNBOUNDED, UNBOUNDED, UNBOUNDED])
        for fraction in (0.25, 0.4)
    },
    **{
        f"{fraction:.0%} cropped from the chin": partial(crop_image, [-UNBOUNDED, -UNBOUNDED, UNBOUNDED, 1 - fraction])
        for fraction in (0.25, 0.4)
    },
    **{f"1/{divisor} brightness": partial(darken_image, 1 / divisor) for divisor in (8, 32)},
    "gray infrared": partial(simulate_infrared, [1, 1, 1]),
    "pink infrared": partial(simulate_infrared, [0.95, 0.65, 1]),
    "green night vision": partial(simulate_infrared, [0.3, 1, 0.3]),
}


def load_reference_faces(frontalizer: sdk.Frontalizer, directory: Path) -> Iterator[tuple[np.ndarray, sdk.Face]]:
    """Yield a random sample of the images in `directory`, each scaled to `FACE_HEIGHT`, with its largest face."""
    paths = find_images(directory)
    for image in map(read_image, random.Random(0).sample(paths, min(len(paths), MAX_IMAGES_PER_DIRECTORY))):
        if faces := frontalizer(image):
            scale = FACE_HEIGHT / (faces[0].box[3] - faces[0].box[1])
            scaled_image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            if scaled_faces := frontalizer(scaled_image):
                yield scaled_image, scaled_faces[0]


def has_matching_face(faces: list[sdk.Face], expected_landmarks: np.ndarray) -> bool:
    errors = (np.linalg.norm((face.landmarks - expected_landmarks)[INNER_FACE], axis=1).mean() for face in faces)
    return any(error < MAX_LANDMARK_ERROR * FACE_HEIGHT for error in errors)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "directories", type=Path, nargs="*", default=[SAMPLE_FACE_DIRECTORY], help="default: samples/faces"
    )
    directories = parser.parse_args().directories
    frontalizer = sdk.Frontalizer(threads=1)
    references = [reference for directory in directories for reference in load_reference_faces(frontalizer, directory)]
    print(f"{len(references)} faces")
    for name, perturb_image in PERTURBATIONS.items():
        match_count = 0
        for image, face in references:
            frame, matrix = perturb_image(image, np.array(face.box))
            match_count += has_matching_face(frontalizer(frame), transform_points(face.landmarks, matrix))
        print(f"| {name} | {match_count / len(references):.0%} |")


if __name__ == "__main__":
    main()
