"""How often the tracker loses a person or splits a track, on videos that are composed of still images."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.arguments import create_parser
from benchmarks.datasets import (
    LONDON_TEST_PEOPLE,
    POINTING_TEST_PEOPLE,
    find_london_images,
    find_pointing_images,
)
from sdk.detection.locator import FaceLocator
from sdk.geometry.affine import compute_square_matrix
from sdk.geometry.boxes import compute_box_centers, compute_box_sizes
from sdk.imaging.resampling import warp_crop
from sdk.media.discovery import find_images
from sdk.media.frame_input import load_frame
from sdk.media.frame_record import FrameRecord
from sdk.tracking.tracker import Tracker

# A higher frame rate only repeats the images, so it uses fewer of the queues.
QUEUE_COUNT_BY_FPS = {2: 10, 15: 2, 30: 1}
QUEUE_LENGTH = 10
QUEUE_COUNT = max(QUEUE_COUNT_BY_FPS.values())
# How long each person of a queue is in view, and how long the position is empty in a queue with gaps.
STEP_SECONDS = 0.5
# In pixels. A head image has the face at its center, at half its size.
HEAD_SIZE = 192
FRAME_SIZE = (480, 288)
HEAD_LEFT = 144
HEAD_TOP = 40
HEAD_MASK = cv2.ellipse(np.zeros((HEAD_SIZE,) * 2, np.uint8), (96, 88), (62, 82), 0, 0, 360, 1, cv2.FILLED) > 0
PASSING_POSITIONS = range(288, -1, -6)
# The tracked landmarks of an occluded face must stay within this mean distance, in pixels.
MAX_LANDMARK_DISPLACEMENT = 5
BACKGROUND = cv2.resize(np.random.default_rng(0).integers(90, 160, (9, 16, 3), np.uint8), FRAME_SIZE)
HAND_COLOR_BGR = (120, 150, 200)
# In gray levels: a different noise image is added to consecutive frames.
NOISE_IMAGES = np.random.default_rng(0).normal(0, 2, (7, *BACKGROUND.shape)).round().astype(np.int16)
LONDON_TURN_VIEWS = ("left_profile", "left_3quarter", "front", "right_3quarter", "right_profile")


def load_heads(locator: FaceLocator, paths: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield the head image of each image with exactly one face."""
    for path in paths:
        image = load_frame(path)
        boxes = locator.locate_faces(image).boxes
        if len(boxes) == 1:
            matrix = compute_square_matrix(compute_box_centers(boxes[0]), 2 * compute_box_sizes(boxes)[0], HEAD_SIZE)
            yield warp_crop(image, matrix, HEAD_SIZE, cv2.BORDER_REPLICATE)


def draw_head(head: np.ndarray, left: int = HEAD_LEFT, background: np.ndarray = BACKGROUND) -> np.ndarray:
    frame = background.copy()
    frame[HEAD_TOP : HEAD_TOP + HEAD_SIZE, left : left + HEAD_SIZE][HEAD_MASK] = head[HEAD_MASK]
    return frame


def track_frames(locator: FaceLocator, frames: Iterable[np.ndarray], fps: float) -> list[dict[int, np.ndarray]]:
    """Return each frame's (68, 2) landmarks by track ID."""
    tracker = Tracker(locator)
    results = []
    for index, (frame, noise) in enumerate(zip(frames, itertools.cycle(NOISE_IMAGES))):
        record = FrameRecord(
            cv2.add(frame, noise[: frame.shape[0], : frame.shape[1]], dtype=cv2.CV_8U), index, index / fps
        )
        detections, track_ids = tracker.update_tracks(record)
        results.append(dict(zip(track_ids, detections.landmarks, strict=True)))
    return results


def track_steps(locator: FaceLocator, frames: Sequence[np.ndarray], fps: float) -> list[set[int]]:
    """Show each of the `frames` for `STEP_SECONDS`, and return the track IDs during each."""
    repeat_count = round(STEP_SECONDS * fps)
    results = track_frames(locator, (frame for frame in frames for _ in range(repeat_count)), fps)
    return [set().union(*results[start : start + repeat_count]) for start in range(0, len(results), repeat_count)]


def report_queues(locator: FaceLocator, name: str, queues: Sequence[np.ndarray]) -> None:
    """Each queue is a stack of head images. A person is merged if they only have the IDs of earlier people."""
    for (fps, queue_count), has_gaps in itertools.product(QUEUE_COUNT_BY_FPS.items(), (False, True)):
        merged_count = undetected_count = split_count = 0
        for heads in queues[:queue_count]:
            frames = [frame for head in heads for frame in [draw_head(head)] + [BACKGROUND] * has_gaps]
            earlier_ids: set[int] = set()
            for track_ids in track_steps(locator, frames, fps)[:: 1 + has_gaps]:
                undetected_count += not track_ids
                merged_count += bool(track_ids) and track_ids <= earlier_ids
                split_count += len(track_ids) > 1
                earlier_ids |= track_ids
        print(
            f"{name}, {fps} fps, {'gaps' if has_gaps else 'no gaps'}: of {queue_count * QUEUE_LENGTH} people, "
            f"{merged_count} merged, {undetected_count} undetected, {split_count} split",
            flush=True,
        )


def report_splits(locator: FaceLocator, name: str, videos: Sequence[Sequence[np.ndarray]], fps: float) -> None:
    """Each of the `videos` shows one person."""
    split_count = sum(len(set().union(*track_frames(locator, frames, fps))) > 1 for frames in videos)
    print(f"{name}: {split_count} of {len(videos)} videos split", flush=True)


def draw_hand_sweep(head: np.ndarray) -> list[np.ndarray]:
    """Return 1.3 seconds at 30 fps, in which an ellipse rises over the whole face and descends again."""
    centers = [(HEAD_LEFT + HEAD_SIZE // 2, 136 + 9 * abs(step)) for step in range(-20, 20)]
    return [cv2.ellipse(draw_head(head), center, (42, 56), 0, 0, 360, HAND_COLOR_BGR, cv2.FILLED) for center in centers]


def report_occlusions(locator: FaceLocator, name: str, heads: Sequence[np.ndarray]) -> None:
    report_splits(locator, f"{name}, covered", list(map(draw_hand_sweep, heads)), 30)
    displaced_count = split_count = 0
    for standing_head, passing_head in itertools.pairwise(heads):
        frames = (draw_head(passing_head, left, draw_head(standing_head)) for left in PASSING_POSITIONS)
        results = track_frames(locator, frames, 30)
        track_id, initial_landmarks = min(results[0].items(), key=lambda item: item[1][:, 0].mean())
        displacements = [np.abs(faces[track_id] - initial_landmarks).mean() for faces in results if track_id in faces]
        displaced_count += max(displacements) > MAX_LANDMARK_DISPLACEMENT
        split_count += len(set().union(*results)) > 2
    print(
        f"{name}, passed by another head: of {len(heads) - 1}, {displaced_count} displaced, {split_count} split",
        flush=True,
    )


def report_london(locator: FaceLocator, directory: Path, people: frozenset[str]) -> None:
    def load_view(view: str) -> list[np.ndarray]:
        return list(load_heads(locator, (image.path for image in find_london_images(directory, view, people))))

    neutral_heads = load_view("neutral_front")
    rng = np.random.default_rng(0)
    queues = [rng.permutation(neutral_heads)[:QUEUE_LENGTH] for _ in range(QUEUE_COUNT)]
    report_queues(locator, "London", queues)
    report_occlusions(locator, "London", neutral_heads)
    for name, views in (
        ("smile", ["neutral_front", "smiling_front"]),
        ("turn in steps of 45 degrees", [f"neutral_{view}" for view in LONDON_TURN_VIEWS]),
    ):
        videos = [list(map(draw_head, heads)) for heads in zip(*map(load_view, views), strict=True)]
        report_splits(locator, f"London, {name}", videos, 2)


def report_pointing(locator: FaceLocator, directory: Path, people: frozenset[str]) -> None:
    images = sorted(image for image in find_pointing_images(directory) if image.person in people)
    sweeps = itertools.groupby(images, lambda image: (image.person, image.series, image.pitch))
    videos = [[load_frame(image.path) for image in sweep] for _, sweep in sweeps]
    report_splits(locator, "Pointing'04, turn in steps of 15 degrees", videos, 5)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--london", type=Path, required=True, metavar="DIR", help="the Face Research Lab London Set")
    parser.add_argument("--pointing", type=Path, required=True, metavar="DIR", help="Pointing'04")
    parser.add_argument("--fairface", type=Path, required=True, metavar="DIR", help="FairFace's validation images")
    arguments = parser.parse_args()
    locator = FaceLocator("cpu", 1, None)
    report_london(locator, arguments.london, LONDON_TEST_PEOPLE)
    report_pointing(locator, arguments.pointing, POINTING_TEST_PEOPLE)
    # The appearance distance was fitted on the first images by name.
    paths = sorted(find_images(arguments.fairface, follow_links=True), reverse=True)
    heads = list(itertools.islice(load_heads(locator, paths), QUEUE_COUNT * QUEUE_LENGTH))
    report_queues(locator, "FairFace", np.split(np.array(heads), QUEUE_COUNT))
    report_occlusions(locator, "FairFace", heads[:QUEUE_LENGTH])


if __name__ == "__main__":
    main()
