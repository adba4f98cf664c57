"""The landmark jitter and lag of `stream` on the sample faces, and its flicker on videos, against separate calls."""

import numpy as np

import sdk
from benchmarks.arguments import create_parser
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import add_gaussian_noise, render_scene

# In pixels.
FRAME_SIZE = (640, 360)
PORTRAIT_SIZE = 280
PORTRAIT_TOP = 40
# In gray levels.
NOISE_SIGMA = 5
STATIC_FRAME_COUNT = 40
# The portrait's left edge in each frame: it is static, moves at 8 px per frame, and stops.
PORTRAIT_POSITIONS = [20] * STATIC_FRAME_COUNT + list(range(28, 260, 8)) + [252] * 5
INNER_FACE_REGION = np.s_[:, 44:112, 38:90]


def compute_jitter(landmark_sequence: list[np.ndarray]) -> float:
    """Return the mean distance that (68, 2) landmarks move between consecutive frames, in pixels."""
    return float(np.linalg.norm(np.diff(np.array(landmark_sequence, float), axis=0), axis=2).mean())


def compute_flicker(faces: tuple[sdk.Face, ...]) -> np.ndarray:
    """Return the (N - 1,) mean absolute change of the inner face between consecutive results, in gray levels."""
    images = np.array([face.image for face in faces], float)
    return np.abs(np.diff(images[INNER_FACE_REGION], axis=0)).mean((1, 2, 3))


def measure_jitter_and_lag(frontalizer: sdk.Frontalizer, sample_name: str) -> tuple[float, float, float]:
    """Return the jitter of separate calls, the jitter of `stream`, and the maximum lag of `stream`, in pixels."""
    rng = np.random.default_rng(0)
    scenes = (
        render_scene((sample_name, x, PORTRAIT_TOP), portrait_size=PORTRAIT_SIZE, size=FRAME_SIZE)
        for x in PORTRAIT_POSITIONS
    )
    frames = [add_gaussian_noise(scene, NOISE_SIGMA, rng) for scene in scenes]
    # Relative to the portrait, so a tracker without lag gives constant landmarks.
    tracked_landmarks = [
        faces[0].landmarks - [x, 0]
        for x, (_, faces) in zip(PORTRAIT_POSITIONS, frontalizer.stream(frames), strict=True)
    ]
    static_landmarks = tracked_landmarks[:STATIC_FRAME_COUNT]
    separate_landmarks = [frontalizer(frame)[0].landmarks for frame in frames[:STATIC_FRAME_COUNT]]
    offsets = (np.array(tracked_landmarks[STATIC_FRAME_COUNT:]) - static_landmarks[-1]).mean(1)
    return compute_jitter(separate_landmarks), compute_jitter(static_landmarks), np.linalg.norm(offsets, axis=1).max()


def report_video(frontalizer: sdk.Frontalizer, video_path: str) -> None:
    results = [(faces, frontalizer(frame)) for frame, faces in frontalizer.stream(video_path)]
    track_ids = {face.track_id for faces, _ in results for face in faces}
    tracked_frame_count = sum(bool(faces) for faces, _ in results)
    print(f"{video_path}: {len(track_ids)} track IDs, a face in {tracked_frame_count} of {len(results)} frames")
    face_pairs = [(tracked[0], separate[0]) for tracked, separate in results if tracked and separate]
    tracked_faces, separate_faces = zip(*face_pairs, strict=True)
    tracked_flicker = compute_flicker(tracked_faces)
    separate_flicker = compute_flicker(separate_faces)
    print(f"  flicker in gray levels: {tracked_flicker.mean():.2f}; separate calls {separate_flicker.mean():.2f}")
    is_yaw_crossing = np.diff(np.sign([face.yaw for face in tracked_faces])) != 0
    if is_yaw_crossing.any():
        print(
            f"  at {is_yaw_crossing.sum()} sign changes of the yaw: {tracked_flicker[is_yaw_crossing].mean():.2f}; "
            f"separate calls {separate_flicker[is_yaw_crossing].mean():.2f}"
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("video_paths", nargs="*", metavar="VIDEO")
    video_paths = parser.parse_args().video_paths
    frontalizer = sdk.Frontalizer(threads=1)
    sample_names = [path.stem for path in sorted(SAMPLE_FACE_DIRECTORY.glob("*.jpg"))]
    separate_jitter, tracked_jitter, lag = np.array(
        [measure_jitter_and_lag(frontalizer, name) for name in sample_names]
    ).T
    print(f"jitter: {tracked_jitter.mean():.3f} px; separate calls {separate_jitter.mean():.3f} px")
    print(f"maximum jitter ratio: {max(tracked_jitter / separate_jitter):.2f}; maximum lag: {lag.max():.2f} px")
    for video_path in video_paths:
        report_video(frontalizer, video_path)


if __name__ == "__main__":
    main()
