"""Time each feature of the API and the command line against a baseline of the work that it cannot avoid.

The baseline replays the feature's network calls, and decodes and encodes the same files with OpenCV alone.
For a command it also loads the networks. If the feature uses every core, so does its baseline.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

import sdk
from benchmarks.arguments import create_parser
from benchmarks.fixtures import get_fixture_directory, get_image_directory, get_image_path, get_video_path, render_frame
from benchmarks.network_calls import record_network_calls
from benchmarks.timing import Operation, measure_median_seconds
from sdk import cli
from sdk.inference.model_format import BUNDLED_INT8_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from tests.support.scenes import write_video

MODEL_PATHS = sorted(BUNDLED_INT8_MODEL_DIRECTORY.glob("*.onnx"))
MODEL_LOADS: list[Operation] = [partial(OnnxRuntimeRunner, path, 1) for path in MODEL_PATHS]
CORE_COUNT = os.cpu_count() or 1
TARGET_SECONDS_PER_CASE = 1
MIN_ROUND_COUNT = 5
MIN_DETECTED_FRACTION = 0.9
API_SCRIPT = "import sys, sdk; sdk.frontalize(sys.argv[1])"
CLI_SCRIPT = "import sys, sdk.cli; sys.exit(sdk.cli.main())"
# Each run gets a new output directory, or it would skip the image as done.
RUN_SCRIPT = """import sys, tempfile, sdk.cli
with tempfile.TemporaryDirectory() as directory:
    sys.exit(sdk.cli.main(["run", "-o", directory, sys.argv[1]]))"""


class Case(NamedTuple):
    feature: Operation
    baseline: list[Operation]
    core_count: int = 1


def create_case(feature: Operation, *other_operations: Operation, core_count: int = 1) -> Case:
    """The baseline is `other_operations`, followed by the network calls of `feature` on one thread each."""
    runners = {path.stem: OnnxRuntimeRunner(path, 1) for path in MODEL_PATHS}
    replays = [partial(runners[name].run, inputs) for name, inputs in record_network_calls(feature)]
    return Case(feature, [*other_operations, *replays], core_count)


def create_frame_case(
    width: int, height: int, face_count: int = 1, supplied: Literal["boxes", "landmarks"] | None = None, **options: Any
) -> Case:
    """`supplied` names the argument with which the caller locates the faces. `options` go to `Frontalizer`."""
    frontalizer = sdk.Frontalizer(threads=1, **options)
    frame = render_frame(width, height, face_count)
    faces = frontalizer(frame)
    assert len(faces) >= MIN_DETECTED_FRACTION * face_count
    locations: dict[str, Any] = {"boxes": [face.box for face in faces], "landmarks": [face.landmarks for face in faces]}
    return create_case(partial(frontalizer, frame, **({supplied: locations[supplied]} if supplied else {})))


def create_crops_case() -> Case:
    frontalizer = sdk.Frontalizer(threads=1)
    return create_case(partial(frontalizer.frontalize_crops, frontalizer.crop(render_frame(1920, 1080, 6))))


def create_image_file_case(megapixels: int, **file_options: Any) -> Case:
    path = get_image_path(megapixels, **file_options)
    return create_case(partial(sdk.Frontalizer(threads=1), path), partial(cv2.imread, str(path)))


def create_call_loop_case() -> Case:
    return create_case(
        lambda: exhaust_iterator(map(sdk.frontalize, read_video_frames())), decode_video, core_count=CORE_COUNT
    )


def create_stream_case() -> Case:
    frontalizer = sdk.Frontalizer()
    return create_case(
        lambda: exhaust_iterator(frontalizer.stream(get_video_path())), decode_video, core_count=CORE_COUNT
    )


def create_directory_command_case(megapixels: int, image_count: int) -> Case:
    directory = get_image_directory(megapixels, image_count)
    image_reads = [partial(cv2.imread, str(path)) for path in directory.iterdir()]
    return create_case(partial(run_command, directory), *MODEL_LOADS, *image_reads, core_count=CORE_COUNT)


def create_video_command_case(*options: str) -> Case:
    operations = [decode_video, *MODEL_LOADS]
    if "--video" in options:
        operations.insert(0, partial(write_video, get_fixture_directory() / "encoded.mp4", list(read_video_frames())))
    return create_case(partial(run_command, get_video_path(), *options), *operations, core_count=CORE_COUNT)


def create_process_case(script: str, *arguments: object, call_count: int = 1) -> Case:
    """`script` gets an image path as its last argument, and frontalizes that image `call_count` times."""
    path = get_image_path(1)
    single_call = create_case(partial(sdk.frontalize, path), partial(cv2.imread, str(path))).baseline
    import_dependencies = partial(run_python, "import cv2, onnxruntime, PIL.Image")
    baseline: list[Operation] = [import_dependencies, *MODEL_LOADS, *single_call * call_count]
    return Case(partial(run_python, script, *arguments, path), baseline)


def exhaust_iterator(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def read_video_frames() -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(get_video_path()))
    while (frame := capture.read()[1]) is not None:
        yield frame


def decode_video() -> None:
    exhaust_iterator(read_video_frames())


def run_command(source: Path, *options: str) -> None:
    with tempfile.TemporaryDirectory() as output_directory, contextlib.redirect_stderr(io.StringIO()):
        exit_status = cli.main(["run", str(source), "-o", output_directory, *options])
    assert exit_status == 0


def run_python(script: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=True, capture_output=True)


def run_operations(operations: list[Operation], core_count: int) -> None:
    def run_and_discard(operation: Operation) -> None:
        operation()

    with ThreadPoolExecutor(core_count) as pool:
        exhaust_iterator((pool.map if core_count > 1 else map)(run_and_discard, operations))


CASE_FACTORIES: dict[str, Callable[[], Case]] = {
    "720p, no face": partial(create_frame_case, 1280, 720, 0),
    "720p": partial(create_frame_case, 1280, 720),
    "720p, boxes=": partial(create_frame_case, 1280, 720, supplied="boxes"),
    "720p, landmarks=": partial(create_frame_case, 1280, 720, supplied="landmarks"),
    "720p, size=256": partial(create_frame_case, 1280, 720, size=256),
    "6 crops": create_crops_case,
    "1080p, 6 faces": partial(create_frame_case, 1920, 1080, 6),
    "4K": partial(create_frame_case, 3840, 2160),
    "4K, 100 faces": partial(create_frame_case, 3840, 2160, 100),
    "100 MP array": partial(create_frame_case, 11_500, 8625),
    "JPEG, 1 MP": partial(create_image_file_case, 1),
    "JPEG, 12 MP": partial(create_image_file_case, 12),
    "JPEG, 12 MP, EXIF rotation": partial(create_image_file_case, 12, rotated=True),
    "JPEG, 12 MP, ICC profile": partial(create_image_file_case, 12, icc_profile=True),
    "JPEG, 100 MP": partial(create_image_file_case, 100),
    "PNG, 12 MP": partial(create_image_file_case, 12, suffix=".png"),
    "PNG, 100 MP": partial(create_image_file_case, 100, suffix=".png"),
    "WebP, 12 MP": partial(create_image_file_case, 12, suffix=".webp"),
    "video, loop of calls": create_call_loop_case,
    "video, stream": create_stream_case,
    "video, run": create_video_command_case,
    "video, run --best": partial(create_video_command_case, "--best"),
    "video, run --video": partial(create_video_command_case, "--video"),
    "directory, 100 of 1 MP": partial(create_directory_command_case, 1, 100),
    "directory, 20 of 12 MP": partial(create_directory_command_case, 12, 20),
    "process, import to result": partial(create_process_case, API_SCRIPT),
    "process, run": partial(create_process_case, RUN_SCRIPT),
    # 80 measured calls and 20 warm-up calls.
    "process, profile": partial(
        create_process_case, CLI_SCRIPT, "profile", "--frames=80", "--threads=1", call_count=100
    ),
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "filters", nargs="*", metavar="TEXT", help="run only the cases whose names contain one of these"
    )
    filters = parser.parse_args().filters
    print(f"{'':28}{'ms':>8}{'baseline':>10}{'ratio':>7}")
    for name, create_named_case in CASE_FACTORIES.items():
        if filters and not any(text in name for text in filters):
            continue
        case = create_named_case()
        cv2.setNumThreads(case.core_count)
        operations: dict[str, Operation] = {
            "feature": case.feature,
            "baseline": partial(run_operations, case.baseline, case.core_count),
        }
        round_seconds = sum(measure_median_seconds(operations, 1).values())
        round_count = max(MIN_ROUND_COUNT, round(TARGET_SECONDS_PER_CASE / round_seconds))
        seconds, baseline_seconds = measure_median_seconds(operations, round_count).values()
        ratio = seconds / baseline_seconds
        print(f"{name:28}{1000 * seconds:8.1f}{1000 * baseline_seconds:10.1f}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
