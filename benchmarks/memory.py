"""The peak memory of one call compared with `cv2.imread`, and the resident memory of a long stream. Linux only."""

import multiprocessing
from pathlib import Path

import cv2

import sdk
from benchmarks.arguments import create_parser
from benchmarks.fixtures import get_fixture_directory, get_image_path, render_frame
from tests.support.scenes import render_scene, write_video

STREAM_FRAME_COUNT = 50_000
STREAM_FRAME_SIZE = (128, 96)
# A face is visible in the first frames of each cycle, and absent for long enough to end its track.
CYCLE_FRAME_COUNT = 60
VISIBLE_FRAME_COUNT = 20
REPORTED_FRAME_NUMBERS = {1000, *range(10_000, STREAM_FRAME_COUNT + 1, 10_000)}


def read_status_megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def measure_peak_increase(path: Path, decode_only: bool) -> float:
    """Return how far one call raises this process's peak resident memory above its current value, in MB."""
    process_file = cv2.imread if decode_only else sdk.Frontalizer(threads=1)
    initial_megabytes = read_status_megabytes("VmRSS")
    process_file(str(path))
    return read_status_megabytes("VmHWM") - initial_megabytes


def report_image_memory() -> None:
    crowd_path = get_fixture_directory() / "4K, 100 faces.jpg"
    cv2.imwrite(str(crowd_path), render_frame(3840, 2160, 100))
    paths = [
        *map(get_image_path, (1, 12, 100)),
        get_image_path(12, icc_profile=True),
        get_image_path(12, ".webp"),
        crowd_path,
    ]
    # A process's peak never decreases, so each measurement needs a new process.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for path in paths:
            sdk_megabytes = pool.apply(measure_peak_increase, [path, False])
            decode_megabytes = pool.apply(measure_peak_increase, [path, True])
            print(f"{path.name:24}{sdk_megabytes:6.0f} MB; cv2.imread {decode_megabytes:4.0f} MB", flush=True)


def report_stream_memory() -> None:
    cycle_frames = [
        render_scene(("a_45", 2 * index, 8), portrait_size=80, size=STREAM_FRAME_SIZE)
        for index in range(VISIBLE_FRAME_COUNT)
    ]
    cycle_frames += [render_scene(size=STREAM_FRAME_SIZE)] * (CYCLE_FRAME_COUNT - VISIBLE_FRAME_COUNT)
    frames = (cycle_frames[index % CYCLE_FRAME_COUNT] for index in range(STREAM_FRAME_COUNT))
    video_path = write_video(get_fixture_directory() / "long.mp4", frames)
    face_count = 0
    track_count = 0
    for frame_number, (_, faces) in enumerate(sdk.Frontalizer(threads=1).stream(video_path), 1):
        face_count += len(faces)
        track_count = max([track_count, *((face.track_id or 0) + 1 for face in faces)])
        if frame_number in REPORTED_FRAME_NUMBERS:
            megabytes = read_status_megabytes("VmRSS")
            print(
                f"{frame_number:6} frames {face_count:6} faces {track_count:4} tracks {megabytes:7.1f} MB", flush=True
            )


def main() -> None:
    reports = {"images": report_image_memory, "stream": report_stream_memory}
    parser = create_parser(__doc__)
    parser.add_argument("part", nargs="?", choices=list(reports), help="default: both")
    selected_part = parser.parse_args().part
    for part, report_memory in reports.items():
        if selected_part in (None, part):
            report_memory()


if __name__ == "__main__":
    main()
