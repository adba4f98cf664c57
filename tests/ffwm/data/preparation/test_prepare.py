"""`frontalize-train prepare` on each kind of source."""

import shutil

import cv2
import numpy as np
import pytest

from ffwm.cli import main
from ffwm.data.manifest import load_manifest
from ffwm.data.sampling.paper_pairs import PaperPairSampler
from sdk.geometry.alignment import CROP_SIZE, compute_paper_crop_matrix
from sdk.geometry.landmarks import INNER_FACE
from sdk.geometry.pose import estimate_pose
from sdk.imaging.resampling import warp_crop
from tests.support.markers import requires_shared_data
from tests.support.multipie import write_multipie_dataset
from tests.support.samples import (
    SAMPLE_FACE_DIRECTORY,
    SAMPLE_PEOPLE,
    SHARED_DIRECTORY,
    WEIGHTS_DIRECTORY,
    load_sample_image,
)
from tests.support.split_index import load_training_split_index


def run_prepare(output_directory, **options):
    return main(["prepare", f"--out={output_directory}", *(f"--{name}={value}" for name, value in options.items())])


@pytest.mark.parametrize(
    ("setting", "training_people", "test_people"), [(1, {"001"}, {"160", "201"}), (2, {"001", "160", "170"}, {"201"})]
)
def test_prepare_splits_multipie_by_setting_and_pairs_by_filename(tmp_path, setting, training_people, test_people):
    write_multipie_dataset(tmp_path / "data" / "multiview")
    assert run_prepare(tmp_path / "output", multipie=tmp_path / "data", setting=setting) == 0

    manifest = load_manifest(tmp_path / "output")
    assert {image.path.name[:3] for image in manifest.get_split(held_out=False)} == training_people
    assert {image.path.name[:3] for image in manifest.get_split(held_out=True)} == test_people
    partners = load_training_split_index(tmp_path / "output").frontal_partners
    # Three cameras and two lights per person.
    assert len(partners) == len(training_people) * 3 * 2
    for image, partner in partners.items():
        assert partner.path.name == f"{image.path.name[:10]}051{image.path.name[13:]}"


def test_prepare_keeps_upstream_crops_and_masks_unchanged(frontalizer, tmp_path):
    def warp_paper_crop(image):
        landmarks = frontalizer(image)[0].landmarks
        return warp_crop(image, compute_paper_crop_matrix(landmarks, estimate_pose(landmarks)), CROP_SIZE)

    mask_value = 201
    train_directory = tmp_path / "multipie" / "train"
    write_multipie_dataset(train_directory / "images", warp_paper_crop)
    write_multipie_dataset(train_directory / "masks", lambda _: np.full((CROP_SIZE, CROP_SIZE), mask_value, np.uint8))
    (train_directory / "landmarks.npy").write_text("invalid, because this file must not be read")
    assert run_prepare(tmp_path / "output", multipie=tmp_path / "multipie") == 0

    sampler = PaperPairSampler(load_training_split_index(tmp_path / "output"))
    samples = [sampler(np.random.default_rng(seed), 0) for seed in range(6)]
    lit_samples = [sample for sample in samples if sample["target"].any()]
    frontal_crops = [warp_paper_crop(load_sample_image(person, 0)) for person in SAMPLE_PEOPLE]
    expected_targets = frontal_crops + [crop[:, ::-1] for crop in frontal_crops]
    assert lit_samples
    for sample in lit_samples:
        assert (sample["target_mask"] == mask_value).all()
        assert any(np.array_equal(sample["target"], expected) for expected in expected_targets)


def test_prepare_selects_one_video_frame_per_pose_and_skips_corrupt_files(tmp_path, capsys):
    person_directory = tmp_path / "people" / "a"
    person_directory.mkdir(parents=True)
    frame_size = load_sample_image("a", 0).shape[1::-1]
    writer = cv2.VideoWriter(str(person_directory / "video.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, frame_size)
    for yaw in (0, 0, 0, 45, 45, 80, 80):
        writer.write(load_sample_image("a", yaw))
    writer.release()
    (person_directory / "corrupt.jpg").write_text("not an image")

    assert run_prepare(tmp_path / "output", people=tmp_path / "people") == 1
    assert "corrupt.jpg is damaged" in capsys.readouterr().err
    split_index = load_training_split_index(tmp_path / "output")
    assert len(split_index.frontal_partners) == 3
    assert all(abs(split_index.poses[partner].yaw) < 8 for partner in split_index.frontal_partners.values())


def test_fit_on_frontal_images_only_requires_a_recognizer_or_ablations(tmp_path, capsys):
    (tmp_path / "faces").mkdir()
    shutil.copy(SAMPLE_FACE_DIRECTORY / "a_00.jpg", tmp_path / "faces")
    assert run_prepare(tmp_path / "output", faces=tmp_path / "faces") == 0
    fit_arguments = ["fit", "frontalizer", f"--data={tmp_path / 'output'}", f"--out={tmp_path}", "--steps=1"]
    fit_arguments.append(f"--start-from={WEIGHTS_DIRECTORY / 'frontalizer.pt'}")

    assert main(fit_arguments) == 2
    assert "--identity" in capsys.readouterr().err
    assert main([*fit_arguments, "--without", "identity", "adversarial", "perceptual"]) == 0
    assert "held out: no data" in capsys.readouterr().out


@requires_shared_data
def test_teacher_landmarks_match_sdk_landmarks(frontalizer, tmp_path):
    assert run_prepare(tmp_path, faces=SAMPLE_FACE_DIRECTORY, teachers=SHARED_DIRECTORY / "models") == 0
    images = load_manifest(tmp_path).images
    assert len(images) == 3 * len(SAMPLE_PEOPLE)
    for image in images:
        assert np.abs(image.landmarks - frontalizer(image.path)[0].landmarks)[INNER_FACE].mean() < 4
