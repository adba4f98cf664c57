"""Time the exemplar methods and the recognizer on one thread.

python -m benchmarks.exemplars

Each case is interleaved with the baseline, which detects one face and its landmarks in a 720p frame.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.timing import measure_median_seconds
from sdk.detection.locator import FaceLocator
from sdk.exemplar import Recognizer
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.pose import estimate_pose
from sdk.methods.exemplar.database import BUNDLED_DATABASE_PATH, MAX_EXEMPLAR_COUNT, ExemplarDatabase
from sdk.methods.exemplar.dense_warp import DenseWarper
from sdk.methods.exemplar.mesh_warp import MeshWarper
from tests.support.samples import SAMPLE_FACE_DIRECTORY, load_sample_image

GALLERY_SIZES = (100, 10_000)
# The standard deviation of the elastic deformation that distinguishes the gallery's people.
_DEFORMATION_PIXELS = 3


def create_frame(yaw: int) -> np.ndarray:
    """Return a 720p frame with one sample face at `yaw` degrees."""
    frame = np.full((720, 1280, 3), 40, np.uint8)
    frame[160:560, 440:840] = cv2.resize(load_sample_image("a", yaw), (400, 400))
    return frame


def report_latency(locator: FaceLocator, name: str, function: Callable[[], object], round_count: int = 60) -> None:
    run_baseline = partial(locator.locate_faces, create_frame(45))
    baseline_seconds, seconds = measure_median_seconds({"baseline": run_baseline, name: function}, round_count).values()
    print(f"{name:44}{1000 * seconds:12.2f}{seconds / baseline_seconds:20.2f}", flush=True)


def benchmark_warps(locator: FaceLocator, bundled_database: ExemplarDatabase, full_database: ExemplarDatabase) -> None:
    warpers: dict[str, DenseWarper | MeshWarper] = {
        "exemplar": DenseWarper(bundled_database, CROP_SIZE),
        f"exemplar, {len(full_database):,} exemplars": DenseWarper(full_database, CROP_SIZE),
        "exemplar, size 512": DenseWarper(bundled_database, 512),
        "exemplar-paper": MeshWarper(bundled_database, CROP_SIZE),
    }
    for yaw in (0, 45, 80):
        frame = create_frame(yaw)
        (landmarks,) = locator.locate_faces(frame).landmarks
        for name, warper in warpers.items():
            frontalize_face = partial(warper.frontalize_face, frame, landmarks, estimate_pose(landmarks))
            report_latency(locator, f"yaw {yaw}, {name}", frontalize_face)


def benchmark_loading(locator: FaceLocator, full_database: ExemplarDatabase) -> None:
    def load_warper(path: Path) -> DenseWarper:
        return DenseWarper(ExemplarDatabase.load(path), CROP_SIZE)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "full.npz")
        full_database.save(path)
        report_latency(locator, "load the bundled database", partial(load_warper, BUNDLED_DATABASE_PATH), round_count=5)
        report_latency(locator, f"load {len(full_database):,} exemplars", partial(load_warper, path), round_count=3)


def benchmark_recognizer(locator: FaceLocator, gallery_size: int) -> None:
    """Each person in the gallery is a sample face with a random elastic deformation."""
    faces = [sdk.frontalize(path, method="exemplar")[0].image for path in sorted(SAMPLE_FACE_DIRECTORY.glob("*.jpg"))]
    identity_map = np.dstack(np.meshgrid(*[np.arange(CROP_SIZE, dtype=np.float32)] * 2))
    rng = np.random.default_rng(0)

    def deform_face(face: np.ndarray) -> np.ndarray:
        offsets = cv2.resize(_DEFORMATION_PIXELS * rng.standard_normal((8, 8, 2), np.float32), (CROP_SIZE, CROP_SIZE))
        return cv2.remap(face, identity_map + offsets, None, cv2.INTER_LINEAR)

    probe, *gallery_faces = (deform_face(faces[index % len(faces)]) for index in range(gallery_size + 1))
    gallery = {str(index): [face] for index, face in enumerate(gallery_faces)}
    report_latency(locator, f"identify a face among {gallery_size:,}", partial(Recognizer(gallery), probe))
    report_latency(locator, f"enroll {gallery_size:,} faces", partial(Recognizer, gallery), round_count=3)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    cv2.setNumThreads(1)
    locator = FaceLocator("cpu", 1, None)
    bundled_database = ExemplarDatabase.load(BUNDLED_DATABASE_PATH)
    indices = np.arange(MAX_EXEMPLAR_COUNT) % len(bundled_database)
    full_database = ExemplarDatabase(
        bundled_database.posed_landmarks[indices],
        bundled_database.frontal_landmarks,
        bundled_database.frontal_indices[indices],
    )
    print(f"{'case':44}{'ms':>12}{'ratio to baseline':>20}")
    benchmark_warps(locator, bundled_database, full_database)
    benchmark_loading(locator, full_database)
    for gallery_size in GALLERY_SIZES:
        benchmark_recognizer(locator, gallery_size)


if __name__ == "__main__":
    main()
