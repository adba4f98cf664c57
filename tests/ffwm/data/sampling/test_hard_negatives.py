from dataclasses import replace

import cv2
import numpy as np

from ffwm.checkpoints.format import load_checkpoint
from ffwm.data.manifest import load_manifest
from ffwm.data.sampling.hard_negatives import mine_hard_negatives
from sdk.geometry.boxes import compute_box_centers
from tests.support.samples import WEIGHTS_DIRECTORY, load_sample_image


def mine_with_bundled_detector(manifest):
    return mine_hard_negatives(manifest, load_checkpoint(WEIGHTS_DIRECTORY / "detector.pt")["weights"])


def test_mine_hard_negatives_locates_detection_in_rotated_background(dataset_directory, tmp_path):
    """A face in a background image is the detector's strongest response there."""
    background = np.full((300, 400, 3), 90, np.uint8)
    background[20:148, 250:378] = np.rot90(cv2.resize(load_sample_image("a", 0), (128, 128)), -1)
    cv2.imwrite(str(tmp_path / "background.png"), background)
    manifest = replace(load_manifest(dataset_directory), images=[], background_paths=[tmp_path / "background.png"])
    sampler = mine_with_bundled_detector(manifest)
    rng = np.random.default_rng(0)
    negatives = [sampler(rng) for _ in range(20)]
    on_face = [each for each in negatives if np.abs(compute_box_centers(each.box) - (314, 84)).max() < 20]
    assert len(on_face) > 15 and np.median([negative.roll for negative in on_face]) == 90


def test_mine_hard_negatives_excludes_labeled_faces(dataset_directory):
    manifest = load_manifest(dataset_directory)
    image = next(image for image in manifest.get_split(False) if not image.person)
    mislabeled_image = replace(image, boxes=image.boxes + [1000, 1000, 1000, 1000, 0])
    sampler = mine_with_bundled_detector(replace(manifest, images=[image, mislabeled_image]))
    center = compute_box_centers(image.box)
    on_face = [each for each in sampler.items if np.abs(compute_box_centers(each.box) - center).max() < 15]
    sources = [negative.source for negative in on_face if not negative.roll]
    assert mislabeled_image in sources and image not in sources
