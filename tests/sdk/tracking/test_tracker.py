import cv2
import numpy as np
import pytest

import sdk
from sdk.media.frame_record import FrameRecord
from sdk.tracking.tracker import Tracker
from tests.support.samples import SAMPLE_PEOPLE
from tests.support.scenes import add_gaussian_noise, render_scene


def track_faces(frontalizer, frames):
    return [faces for _, faces in frontalizer.stream(frames)]


def extract_track_ids(faces_by_frame):
    return [sorted(face.track_id for face in faces) for faces in faces_by_frame]


def compute_jitter(faces):
    """Return the mean landmark displacement between consecutive frames, in pixels."""
    return np.linalg.norm(np.diff([face.landmarks for face in faces], axis=0), axis=2).mean()


@pytest.mark.parametrize("sample_name", ["a_00", "c_80"])
def test_tracker_reduces_jitter_without_lag(frontalizer, sample_name):
    rng = np.random.default_rng(0)
    x_positions = [20] * 16 + list(range(28, 110, 8)) + [108] * 2
    frames = [add_gaussian_noise(render_scene((sample_name, x, 30), portrait_size=200), 5, rng) for x in x_positions]
    tracked_faces = [faces[0] for faces in track_faces(frontalizer, frames)]
    untracked_faces = [frontalizer(frame)[0] for frame in frames[4:16]]
    assert compute_jitter(tracked_faces[4:16]) < compute_jitter(untracked_faces) / 3
    stationary_landmarks = tracked_faces[15].landmarks
    assert np.linalg.norm(stationary_landmarks - untracked_faces[-1].landmarks, axis=1).mean() < 3
    for x, face in zip(x_positions[16:], tracked_faces[16:], strict=True):
        assert np.abs((face.landmarks - stationary_landmarks).mean(0) - [x - 20, 0]).max() < 1


def test_tracker_applies_pose_change_immediately(frontalizer):
    rotated_frame = render_scene(("b_45", 100, 30))
    faces_by_frame = track_faces(frontalizer, [render_scene(("b_00", 100, 30))] * 8 + [rotated_frame])
    assert extract_track_ids(faces_by_frame)[-1] == [0]
    assert faces_by_frame[-1][0].yaw == pytest.approx(frontalizer(rotated_frame)[0].yaw, abs=5)


def test_tracker_starts_and_ends_tracks_with_few_detector_runs(frontalizer):
    first_face = ("a_45", 10, 50)
    second_face = ("b_00", 300, 50)
    frames = [render_scene(first_face)] + [render_scene(first_face, second_face)] * 14 + [render_scene(second_face)] * 5
    with sdk.Profiler(warm_up=0) as profiler:
        track_ids = extract_track_ids(track_faces(frontalizer, frames))
    assert track_ids[0] == [0]
    assert track_ids[8:15] == [[0, 1]] * 7
    assert track_ids[15:] == [[1]] * 5
    assert profiler.stages()["detect"]["count"] <= 7


def test_tracker_ends_track_when_face_exits_frame(frontalizer):
    frames = [render_scene(("d_45", x, 50)) for x in range(280, 520, 12)]
    track_ids = extract_track_ids(track_faces(frontalizer, frames))
    assert track_ids[:6] == [[0]] * 6
    assert track_ids[-6:] == [[]] * 6
    assert max(map(len, track_ids)) == 1


def test_tracker_resumes_id_only_after_short_occlusion(frontalizer):
    visible_frames = [render_scene(("a_45", 100, 50))] * 7
    empty_frames = [render_scene()]
    frames = visible_frames + empty_frames * 5 + visible_frames + empty_frames * 40 + visible_frames
    track_ids = extract_track_ids(track_faces(frontalizer, frames))
    assert (track_ids[6], track_ids[7], track_ids[18], track_ids[-1]) == ([0], [], [0], [1])


def test_tracker_keeps_ids_of_crossing_faces(frontalizer):
    frames = [render_scene(("a_45", x, 40), ("c_00", 320 - x, 60)) for x in range(0, 321, 10)]
    faces_by_frame = track_faces(frontalizer, frames)
    initial_ids, final_ids = (
        [face.track_id for face in sorted(faces_by_frame[index], key=lambda face: face.box[0])] for index in (0, -1)
    )
    assert len(initial_ids) == 2
    assert final_ids == initial_ids[::-1]


def test_tracker_keeps_id_at_large_roll(frontalizer):
    upright_frame = render_scene(("b_00", 160, 55))
    rotations = [cv2.getRotationMatrix2D((240, 135), -degrees, 1) for degrees in range(0, 81, 8)]
    frames = [cv2.warpAffine(upright_frame, rotation, (480, 270)) for rotation in rotations]
    faces_by_frame = track_faces(frontalizer, frames)
    assert extract_track_ids(faces_by_frame) == [[0]] * 11
    assert faces_by_frame[-1][0].roll == pytest.approx(80, abs=5)


def test_tracker_resets_when_frame_size_changes(frontalizer):
    frames = [render_scene(("a_45", 300, 50)), render_scene(("a_45", 10, 10), size=(200, 200))]
    assert extract_track_ids(track_faces(frontalizer, frames)) == [[0], [1]]


def track_at_frame_rate(frontalizer, frames, fps):
    """Return each frame's track IDs. If `fps` is None, the frames have no timestamps."""
    tracker = Tracker(frontalizer._pipeline.locator)
    records = (FrameRecord(frame, index, fps and index / fps) for index, frame in enumerate(frames))
    return [tracker.update_tracks(record)[1] for record in records]


@pytest.mark.parametrize("is_monochrome", [False, True])
@pytest.mark.parametrize(
    ("fps", "gap_frame_count", "yaw"), [(30, 0, "00"), (2, 0, "45"), (5, 1, "80"), (None, 2, "00")]
)
def test_tracker_separates_people_at_one_position(frontalizer, fps, gap_frame_count, yaw, is_monochrome):
    frames = []
    expected_ids = []
    for track_id, person in enumerate(SAMPLE_PEOPLE):
        frames += [render_scene((f"{person}_{yaw}", 100, 50))] * 2 + [render_scene()] * gap_frame_count
        expected_ids += [[track_id]] * 2 + [[]] * gap_frame_count
    if is_monochrome:
        frames = [frame[..., [1, 1, 1]].copy() for frame in frames]
    assert track_at_frame_rate(frontalizer, frames, fps) == expected_ids


def test_tracker_resumes_id_after_another_person_used_the_position(frontalizer):
    frames = [render_scene((f"{person}_00", 100, 50)) for person in "abab"]
    assert track_at_frame_rate(frontalizer, frames, 10) == [[0], [1], [0], [1]]


@pytest.mark.parametrize(("fps", "expected_delay"), [(1, 0), (5, 0), (15, 2), (60, 11), (None, 0)])
def test_tracker_detection_interval_is_in_seconds(frontalizer, fps, expected_delay):
    frames = [render_scene()] + [render_scene(("a_45", 100, 50))] * (expected_delay + 1)
    assert track_at_frame_rate(frontalizer, frames, fps) == [[]] * (expected_delay + 1) + [[0]]


@pytest.mark.parametrize(("fps", "gap_frame_count", "expected_id"), [(60, 55, 0), (2, 2, 0), (2, 3, 1)])
def test_tracker_timeout_is_in_seconds(frontalizer, fps, gap_frame_count, expected_id):
    frame = render_scene(("a_45", 100, 50))
    frames = [frame] + [render_scene()] * gap_frame_count + [frame] * (1 + fps // 5)
    assert track_at_frame_rate(frontalizer, frames, fps)[-1] == [expected_id]


def test_tracker_starts_new_track_at_scene_cut(frontalizer):
    frames = [render_scene(("a_45", 100, 50)) for _ in range(2)]
    frames[1][:, 260:] = frames[1][:, :100] = 220
    assert track_at_frame_rate(frontalizer, frames, 30) == [[0], [1]]


def test_tracker_keeps_id_when_exposure_changes(frontalizer):
    frame = cv2.add(render_scene(("b_00", 100, 50)), (60, 60, 60, 0))
    assert track_at_frame_rate(frontalizer, [frame, frame // 2, frame], 30) == [[0]] * 3


@pytest.mark.parametrize("sample_name", ["a_00", "c_45"])
def test_tracker_keeps_id_while_face_is_covered(frontalizer, sample_name):
    frames = [
        cv2.ellipse(
            render_scene((sample_name, 100, 30)), (180, 115 + 12 * abs(step)), (38, 48), 0, 0, 360, (120, 150, 200), -1
        )
        for step in range(-9, 10)
    ]
    track_ids = track_at_frame_rate(frontalizer, frames, 15)
    assert track_ids[0] == track_ids[-1] == [0]
    assert set().union(*track_ids) == {0}


def test_tracker_does_not_follow_occluding_face(frontalizer):
    frames = [render_scene(("b_45", 150, 50), ("d_00", x, 45)) for x in range(310, -11, -10)]
    faces_by_frame = track_faces(frontalizer, frames)
    initial_face = min(faces_by_frame[0], key=lambda face: face.box[0])
    tracked_faces = [face for faces in faces_by_frame for face in faces if face.track_id == initial_face.track_id]
    assert max(np.abs(face.landmarks - initial_face.landmarks)[27:].mean() for face in tracked_faces) < 5
    assert extract_track_ids(faces_by_frame)[-1] == [0, 1]
