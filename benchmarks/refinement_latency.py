"""Time the `recognizer` option on one CPU thread, for one profile face.

Each ratio is to one pass of the recognizer's own file in ONNX Runtime.
"""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

import sdk
from benchmarks.arguments import create_parser
from benchmarks.timing import Operation, measure_median_seconds
from ffwm.evaluation.embedders import OnnxEmbedder
from sdk.geometry.alignment import CROP_SIZE
from sdk.media.image_reader import read_image

PROFILE_PATH = Path(__file__).parents[1] / "samples" / "faces" / "a_80.jpg"
ROUND_COUNT = 30


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("recognizer_path", type=Path, metavar="FILE", help="an ArcFace-style ONNX file")
    recognizer_path = parser.parse_args().recognizer_path
    cv2.setNumThreads(1)
    frame = read_image(PROFILE_PATH)
    frontalizer = sdk.Frontalizer(backend="cpu", threads=1, recognizer=recognizer_path)
    operations: dict[str, Operation] = {
        "one pass": partial(OnnxEmbedder(recognizer_path), np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8)),
        "no recognizer": partial(sdk.Frontalizer(backend="cpu", threads=1), frame),
        "embedding": lambda: list(frontalizer.stream([frame])),
        "embedding and refinement": partial(frontalizer, frame),
    }
    durations = measure_median_seconds(operations, ROUND_COUNT)
    for name, seconds in durations.items():
        print(f"{name:26}{1000 * seconds:8.1f} ms{seconds / durations['one pass']:7.1f}")


if __name__ == "__main__":
    main()
