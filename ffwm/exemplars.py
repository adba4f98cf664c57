"""Synthesize the bundled exemplar database and export the shape model of the exemplar method.

python -m ffwm.exemplars --data prepared --prior weights/prior.pt --out exemplars
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ffwm.checkpoints.format import load_checkpoint, restore_weights
from ffwm.data.labels import MAX_LANDMARK_UNCERTAINTY
from ffwm.data.manifest import load_manifest
from ffwm.data.synthesis.prior_fit import fit_prior_shape
from ffwm.networks.prior import Prior
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL, denormalize_coordinates
from sdk.cli.common.entry_point import execute_command
from sdk.common.atomic_files import replace_atomically
from sdk.errors import Error
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_CENTER, compute_edge_crop_matrix
from sdk.geometry.landmarks import LANDMARK_COUNT, mirror_landmarks
from sdk.geometry.pose import Pose, estimate_pose
from sdk.methods.exemplar.database import BUNDLED_DATABASE_PATH, ExemplarDatabase
from sdk.methods.exemplar.shape_model import BUNDLED_SHAPE_MODEL_PATH

EXEMPLAR_COUNT = 2500
# Each exemplar's source face is sampled from this many faces: those nearest to its pose.
SOURCE_CANDIDATE_COUNT = 150
# In degrees. Yaw is uniform from 0, pitch is triangular around 0, and roll is normal.
_MAX_YAW = 92
_MAX_PITCH = 45
_ROLL_STANDARD_DEVIATION = 8


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m ffwm.exemplars", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data",
        dest="data_directory",
        type=Path,
        default=Path("prepared"),
        metavar="DIR",
        help="the output of `frontalize-train prepare` (default: %(default)s)",
    )
    parser.add_argument(
        "--prior",
        dest="prior_path",
        type=Path,
        default=Path("weights/prior.pt"),
        metavar="FILE",
        help="the prior's checkpoint (default: %(default)s)",
    )
    parser.add_argument(
        "-o",
        "--out",
        dest="output_directory",
        type=Path,
        required=True,
        metavar="DIR",
        help=f"the directory for {BUNDLED_DATABASE_PATH.name} and {BUNDLED_SHAPE_MODEL_PATH.name}",
    )
    parser.set_defaults(action=write_exemplar_files)
    return execute_command(parser, argv)


def write_exemplar_files(data_directory: Path, prior_path: Path, output_directory: Path) -> None:
    prior = Prior()
    restore_weights(prior, load_checkpoint(prior_path, "prior")["weights"])
    source_faces = _load_source_faces(data_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    with replace_atomically(output_directory / BUNDLED_DATABASE_PATH.name) as temporary_path:
        _synthesize_database(prior, source_faces).save(temporary_path)
    with replace_atomically(output_directory / BUNDLED_SHAPE_MODEL_PATH.name) as temporary_path:
        _save_shape_model(prior, temporary_path)


def _load_source_faces(data_directory: Path) -> list[np.ndarray]:
    """Return the reliable (68, 2) landmarks of the training split, mirrored to look to the right."""
    images = load_manifest(data_directory).get_split(held_out=False)
    faces = [image.landmarks for image in images if image.landmark_uncertainty < MAX_LANDMARK_UNCERTAINTY]
    if not faces:
        raise Error(
            f"{data_directory} has no training face with a landmark uncertainty below {MAX_LANDMARK_UNCERTAINTY}."
        )
    return [mirror_landmarks(face, 0) if estimate_pose(face).yaw < 0 else face for face in faces]


def _synthesize_database(prior: Prior, source_faces: list[np.ndarray]) -> ExemplarDatabase:
    source_poses = np.array([estimate_pose(face) for face in source_faces])
    rng = np.random.default_rng(0)
    pairs = []
    for _ in range(EXEMPLAR_COUNT):
        pose = Pose(
            rng.uniform(0, _MAX_YAW),
            rng.triangular(-_MAX_PITCH, 0, _MAX_PITCH),
            rng.normal(0, _ROLL_STANDARD_DEVIATION),
        )
        candidate_indices = np.linalg.norm(source_poses[:, :2] - pose[:2], axis=1).argsort()[:SOURCE_CANDIDATE_COUNT]
        pairs.append(_synthesize_pair(prior, source_faces[rng.choice(candidate_indices)], pose))
    posed_landmarks, frontal_landmarks = np.array(pairs).swapaxes(0, 1)
    return ExemplarDatabase(posed_landmarks, frontal_landmarks, np.arange(EXEMPLAR_COUNT))


def _synthesize_pair(prior: Prior, landmarks: np.ndarray, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
    """Fit a head to a real face's (68, 2) `landmarks`, and return its (68, 2) landmarks in `pose` and frontally.

    The posed landmarks keep the fit's residuals, so that they have a real face's landmark errors.
    """
    crop_landmarks = transform_points(landmarks, compute_edge_crop_matrix(landmarks, estimate_pose(landmarks)))
    shape = fit_prior_shape(prior, crop_landmarks)[0]
    landmarks_3d = shape.landmarks_3d[0].numpy()
    camera = shape.camera[0].numpy()
    projected_landmarks = denormalize_coordinates(landmarks_3d @ camera[:, :3].T + camera[:, 3])
    residuals = (crop_landmarks - projected_landmarks) * FLOW_UNITS_PER_PIXEL
    upright_landmarks = landmarks_3d @ pose._replace(roll=0).to_rotation_matrix()[:2].T + residuals
    return upright_landmarks @ Pose(0, 0, pose.roll).to_rotation_matrix()[:2, :2].T, landmarks_3d[:, :2]


def _save_shape_model(prior: Prior, path: Path) -> None:
    """Save the prior's landmark and depth bases in the pixels of a 128 px result."""
    landmark_basis = prior.mark_basis.numpy().reshape(-1, LANDMARK_COUNT, 3) / FLOW_UNITS_PER_PIXEL
    landmark_basis[0, :, :2] += CROP_CENTER
    depth_basis = (prior.depth_basis.numpy() / FLOW_UNITS_PER_PIXEL).astype(np.float16)
    np.savez_compressed(path, marks=landmark_basis, depths=depth_basis)


if __name__ == "__main__":
    raise SystemExit(main())
