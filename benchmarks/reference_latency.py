"""Time the whole SDK call on one thread, against YuNet and OpenSeeFace, which only locate faces and landmarks.

The frames show three-quarter views of the London Set's test people, and consecutive frames differ.
"""

import itertools
from collections.abc import Callable, Sized
from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.arguments import add_methods_option, add_teachers_option, create_parser
from benchmarks.datasets import LONDON_TEST_PEOPLE, find_london_images
from benchmarks.reference_pipeline import ReferencePipeline
from benchmarks.timing import Operation, measure_median_seconds
from sdk.imaging.resampling import resize_square
from sdk.media.image_reader import read_image

# Width, height and face count.
FRAME_LAYOUTS = {"720p, 1 face": (1280, 720, 1), "1080p, 6 faces": (1920, 1080, 6), "4K, 1 face": (3840, 2160, 1)}
FRAME_COUNT = 30
BACKGROUND_LEVEL = 110
MAX_PORTRAIT_HEIGHT_FRACTION = 2 / 3


def render_frames(portraits: list[np.ndarray], width: int, height: int, face_count: int) -> list[np.ndarray]:
    """Return frames that each have a row of `face_count` random square `portraits` at a random position."""
    rng = np.random.default_rng(0)
    portrait_size = min(int(MAX_PORTRAIT_HEIGHT_FRACTION * height), width // face_count)
    frames = []
    for _ in range(FRAME_COUNT):
        portrait_indices = rng.integers(len(portraits), size=face_count)
        row = np.hstack([resize_square(portraits[index], portrait_size) for index in portrait_indices])
        top = rng.integers(height - portrait_size + 1)
        left = rng.integers(width - row.shape[1] + 1)
        frame = np.full((height, width, 3), BACKGROUND_LEVEL, np.uint8)
        frame[top : top + portrait_size, left : left + row.shape[1]] = row
        frames.append(frame)
    return frames


def create_frame_operation(find_faces: Callable[[np.ndarray], Sized], frames: list[np.ndarray]) -> Operation:
    """Return an operation that processes the next of `frames` on each call."""
    frame_cycle = itertools.cycle(frames)
    return lambda: find_faces(next(frame_cycle))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--london", type=Path, required=True, metavar="DIR", help="the Face Research Lab London Set")
    add_teachers_option(parser)
    add_methods_option(parser)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    portraits = [read_image(path) for _, path in find_london_images(arguments.london, "3quarter", LONDON_TEST_PEOPLE)]
    reference = ReferencePipeline(arguments.teachers)
    print(f"{'':32}{'faces':>6}{'ms':>7}{'reference faces':>17}{'reference ms':>14}{'ratio':>7}")
    for layout_name, layout in FRAME_LAYOUTS.items():
        frames = render_frames(portraits, *layout)
        for method in arguments.methods:
            pipelines: dict[str, Callable[[np.ndarray], Sized]] = {
                method: sdk.Frontalizer(method, threads=1),
                "reference": reference.locate_faces,
            }
            # Counting the faces is also the warm-up.
            face_count, reference_face_count = (
                np.mean([len(pipeline(frame)) for frame in frames]) for pipeline in pipelines.values()
            )
            operations = {name: create_frame_operation(pipeline, frames) for name, pipeline in pipelines.items()}
            seconds, reference_seconds = measure_median_seconds(operations, FRAME_COUNT).values()
            print(
                f"{layout_name:16}{method:16}{face_count:6.1f}{1000 * seconds:7.1f}"
                f"{reference_face_count:17.1f}{1000 * reference_seconds:14.1f}{seconds / reference_seconds:7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
