"""Network inputs from real images, for INT8 calibration and for inspection."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ffwm.config import ModelConfig
from sdk.detection.detector import INPUT_SIZE_MULTIPLE
from sdk.detection.landmarker import LANDMARK_CROP_SIZE, compute_landmark_crop_matrix
from sdk.detection.locator import FaceLocator
from sdk.geometry.affine import compute_square_matrix
from sdk.geometry.alignment import CROP_SIZE, compute_paper_crop_matrix
from sdk.geometry.boxes import compute_box_centers
from sdk.geometry.pose import estimate_pose
from sdk.imaging.resampling import warp_crop
from sdk.media.discovery import find_images
from sdk.media.image_reader import read_image
from sdk.methods.ffwm.edge import prepare_edge_input

# In pixels.
_DETECTOR_INPUT_SIZE = 5 * INPUT_SIZE_MULTIPLE
# The edge lengths that the detector's crops cycle through, in face heights.
_DETECTOR_CROP_SCALES = np.arange(2, 9)


def generate_calibration_inputs(
    sources: Sequence[Path], network_name: str, config: ModelConfig, max_image_count: int
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the exported network's named inputs, with a batch size of 1, for the largest face of each image.

    `sources` are image files and directories. Up to `max_image_count` images are selected at even intervals.
    """
    locator = FaceLocator("cpu", threads=None, min_face=None)
    paths = [path for source in sources for path in (find_images(source) if source.is_dir() else [source])]
    image_count = min(max_image_count, len(paths))
    for index in np.unique(np.linspace(0, len(paths) - 1, image_count).round().astype(int)):
        image = read_image(paths[index])
        detections = locator.locate_faces(image)
        if not len(detections.boxes):
            continue
        box = detections.boxes[0]
        landmarks = detections.landmarks[0]
        if network_name == "detector":
            edge_length = _DETECTOR_CROP_SCALES[index % len(_DETECTOR_CROP_SCALES)] * (box[3] - box[1])
            matrix = compute_square_matrix(compute_box_centers(box), edge_length, _DETECTOR_INPUT_SIZE)
            yield {"images": warp_crop(image, matrix, _DETECTOR_INPUT_SIZE)[None]}
        elif network_name == "landmarker":
            yield {"crops": warp_crop(image, compute_landmark_crop_matrix(box), LANDMARK_CROP_SIZE)[None]}
        elif config.preset == "paper":
            matrix = compute_paper_crop_matrix(landmarks, estimate_pose(landmarks))
            yield {"crops": warp_crop(image, matrix, CROP_SIZE)[None]}
        else:
            edge_input = prepare_edge_input(image, landmarks, estimate_pose(landmarks))
            yield {"crops": edge_input.crop[None], "landmarks": edge_input.landmarks[None]}
