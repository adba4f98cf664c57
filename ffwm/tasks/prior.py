"""Distillation of the morphable model fit into the prior, on random heads with the teacher's real landmark errors."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ffwm.data.labels import MAX_LANDMARK_UNCERTAINTY
from ffwm.data.manifest import MORPHABLE_MODEL_FILENAME, DatasetManifest
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.data.synthesis.morphable_model import MorphableModel, calibrate_landmark_positions
from ffwm.data.synthesis.raster import rasterize_triangles
from ffwm.networks.prior import PRIOR_GRID_SIZE, SHAPE_MODE_COUNT, Prior, compute_flow_visibility
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL, normalize_coordinates
from ffwm.ops.images import resize_maps
from ffwm.ops.precision import disable_autocast
from ffwm.ops.warp import create_identity_flow, warp_by_flow
from ffwm.training.task import Schedule, Task
from sdk.errors import Error
from sdk.geometry.affine import estimate_similarity, transform_points
from sdk.geometry.alignment import CROP_SIZE, FRONTAL_POINTS, PIVOT_DEPTH_CM, PIXELS_PER_CM, compute_edge_crop_matrix
from sdk.geometry.landmarks import extract_five_points, mirror_landmarks
from sdk.geometry.pose import MEAN_FACE, Pose, estimate_pose
from sdk.imaging.inpainting import inpaint_push_pull

# The number of random heads from which the shape bases are computed.
BASIS_SAMPLE_COUNT = 2000
# The weight of the landmarks, relative to the depth map, in the principal components.
_LANDMARK_BASIS_WEIGHT = 8
_MEAN_LANDMARK_SAMPLE_COUNT = 256

# One in this many images without a person label is fitted.
_UNPAIRED_IMAGE_STRIDE = 3
# Sampling weights. A fit to several views constrains the shape, so its residuals are the teacher's true errors.
_MULTI_VIEW_WEIGHT = 12
_FRONTAL_POSE_WEIGHT = 0.4

_COEFFICIENT_SIGMA = 0.7
_PITCH_AND_YAW_SIGMAS_DEGREES = (9, 8)
_CROP_POSE_SIGMA_DEGREES = 2
_RESIDUAL_SCALE_RANGE = (0.3, 1.3)
_LANDMARK_SIGMA_RANGE_CM = (0.01, 0.1)
# A head that faces further left than this is mirrored, because the prior takes right-facing heads.
_MIN_YAW_SINE = -0.05
_MIRROR_ROTATION_SIGNS = [[1, -1, -1], [-1, 1, 1], [-1, 1, 1]]

# The visible half of the face and its midline, in the 64 px frontal view.
_FLOW_LOSS_REGION = (..., slice(14, 60), slice(10, 40))
# In flow units: the reverse flow is not supervised at the crop's border.
_MAX_SUPERVISED_COORDINATE = 0.95
_CAMERA_LOSS_WEIGHT = 0.3
_CYCLE_LOSS_WEIGHT = 0.1

# The depth map is rendered at twice the prior's resolution. Regions and sigmas are in those pixels.
_RENDER_SIZE = 2 * PRIOR_GRID_SIZE
# In flow units: triangles behind this are the back of the head.
_MAX_TRIANGLE_DEPTH = 0.4
# Uncovered pixels in this region are the openings of the eyes and mouth.
_OPENINGS_REGION = np.s_[48:116, 34:94]
_FACE_REGION = np.s_[42:114, 38:90]
# Outside the silhouette: the increase in depth per unit of distance.
_BACKGROUND_DEPTH_SLOPE = 1.7
_FACE_MASK_SIGMA = 4
_FACE_DEPTH_SIGMA = 1.0
_OUTER_DEPTH_SIGMA = 2.5


class PriorTask(Task):
    name = "prior"
    schedule = Schedule(step_count=3000, batch_size=96, learning_rate=2e-3)

    def __init__(self, manifest: DatasetManifest) -> None:
        super().__init__()
        morphable_model_path = manifest.directory / MORPHABLE_MODEL_FILENAME
        if not morphable_model_path.is_file():
            raise Error(
                f"Training the prior needs the morphable model, but {morphable_model_path} does not exist. "
                "Run `frontalize-train prepare` with --head."
            )
        self.model = prior = Prior()
        morphable_model = MorphableModel.load(morphable_model_path)
        landmarks, group_indices, view_counts = _collect_landmarks(manifest)
        mean_landmarks, fits = calibrate_landmark_positions(
            morphable_model, torch.tensor(landmarks).float(), torch.from_numpy(group_indices)
        )
        self.mean_landmarks = mean_landmarks.numpy()
        self.landmark_modes = morphable_model.modes[:, morphable_model.landmark_indices].flatten(1).numpy()
        self.coefficients = fits.coefficients.numpy()
        self.rotations = fits.rotation.numpy()
        self.residuals = fits.residual.numpy()
        view_weights = np.where(view_counts > 1, _MULTI_VIEW_WEIGHT / np.sqrt(view_counts), 1)
        pose_weights = _FRONTAL_POSE_WEIGHT + self.rotations[:, 2, 0] ** 2
        self.fit_sampler = WeightedSampler(dict(enumerate(view_weights * pose_weights)))
        self.coefficients_to_modes = self._initialize_shape_bases(prior, morphable_model)
        prior.typical.copy_(self.create_batch(0, range(_MEAN_LANDMARK_SAMPLE_COUNT))["landmarks"].mean(0))

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        fit_index = self.fit_sampler(rng)
        coefficients, landmarks_3d = self._sample_shape(rng, fit_index)
        pitch, yaw = rng.normal(0, _PITCH_AND_YAW_SIGMAS_DEGREES)
        rotation = Pose(0, pitch, 0).to_rotation_matrix() @ self.rotations[fit_index]
        rotation = rotation @ Pose(yaw, 0, 0).to_rotation_matrix()
        residuals = self.residuals[fit_index]
        if rotation[2, 0] < _MIN_YAW_SINE:
            rotation = rotation * _MIRROR_ROTATION_SIGNS
            residuals = mirror_landmarks(residuals, 1)
        landmarks = landmarks_3d @ rotation[:2].T + residuals * rng.uniform(*_RESIDUAL_SCALE_RANGE)
        landmarks += rng.normal(0, rng.uniform(*_LANDMARK_SIGMA_RANGE_CM), landmarks.shape)
        crop_pose = Pose(*(estimate_pose(landmarks) + rng.normal(0, _CROP_POSE_SIGMA_DEGREES, 3)))
        crop_matrix = compute_edge_crop_matrix(landmarks, crop_pose)
        # The camera maps a point of the frontal view to centimeters, rotates it, and projects it into the crop.
        camera = crop_matrix[:, :2] @ rotation[:2] @ np.linalg.inv(_compute_frontal_matrix(landmarks_3d))[:3]
        camera[:, 3] += crop_matrix[:, 2] + 0.5 - CROP_SIZE / 2
        sample = {
            "landmarks": transform_points(landmarks, crop_matrix),
            "camera": camera * FLOW_UNITS_PER_PIXEL,
            "modes": np.r_[1, coefficients] @ self.coefficients_to_modes,
        }
        return {name: values.astype(np.float32) for name, values in sample.items()}

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return weighted mean absolute errors in crop pixels."""
        assert isinstance(model, Prior)
        shape = model.predict_shape(batch["landmarks"])
        target_depth, target_landmarks = disable_autocast(model.decode_shape)(batch["modes"])
        flow = model.project_depth(shape.camera, shape.depth)
        target_flow = model.project_depth(batch["camera"], target_depth)
        is_inside_crop = target_flow.abs().amax(1, keepdim=True) < _MAX_SUPERVISED_COORDINATE
        visibility = resize_maps(compute_flow_visibility(target_flow) * is_inside_crop, 0.5)
        cycle_flow = warp_by_flow(shape.reverse_flow, resize_maps(target_flow, 0.5))
        cycle_error = (cycle_flow - create_identity_flow(PRIOR_GRID_SIZE // 2)).abs() * visibility
        return {
            "flow": _compute_mean_pixel_error((flow - target_flow)[_FLOW_LOSS_REGION]),
            "landmarks": _compute_mean_pixel_error(shape.landmarks_3d - target_landmarks),
            "camera": _CAMERA_LOSS_WEIGHT * _compute_mean_pixel_error(shape.camera - batch["camera"]),
            "cycle_consistency": _CYCLE_LOSS_WEIGHT * cycle_error.mean() / visibility.mean() / FLOW_UNITS_PER_PIXEL,
        }

    def _sample_shape(self, rng: np.random.Generator, fit_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one fit's perturbed coefficients, and their (68, 3) landmarks in centimeters."""
        coefficients = self.coefficients[fit_index] + rng.normal(0, _COEFFICIENT_SIGMA, self.coefficients.shape[1])
        return coefficients, self.mean_landmarks + (coefficients @ self.landmark_modes).reshape(-1, 3)

    def _initialize_shape_bases(self, prior: Prior, morphable_model: MorphableModel) -> np.ndarray:
        """Set the bases of `prior` to the principal components of random heads.

        Return the matrix from a 1 followed by the morphable model's coefficients to the prior's modes.
        """
        rng = np.random.default_rng(0)
        inputs, outputs = [], []
        for fit_index in rng.integers(len(self.coefficients), size=BASIS_SAMPLE_COUNT):
            coefficients, landmarks = self._sample_shape(rng, fit_index)
            offsets = torch.tensordot(torch.from_numpy(coefficients).float(), morphable_model.modes, 1)
            matrix = _compute_frontal_matrix(landmarks)[:3]
            vertices, landmarks = (
                points @ matrix[:, :3].T + matrix[:, 3]
                for points in ((morphable_model.mean + offsets).numpy(), landmarks)
            )
            depth_map = _render_depth_map(vertices, morphable_model.triangles)
            inputs.append(np.r_[1, coefficients])
            outputs.append(np.r_[depth_map.ravel(), _LANDMARK_BASIS_WEIGHT * landmarks.ravel()])
        regression = np.linalg.lstsq(np.array(inputs), np.array(outputs), rcond=None)[0]
        mean = np.mean(outputs, 0)
        _, singular_values, components = np.linalg.svd(np.array(inputs) @ regression - mean, full_matrices=False)
        basis = components[:SHAPE_MODE_COUNT] * singular_values[:SHAPE_MODE_COUNT, None] / BASIS_SAMPLE_COUNT**0.5
        mean_and_basis = torch.from_numpy(np.vstack([mean, basis]))
        prior.depth_basis.copy_(mean_and_basis[:, : PRIOR_GRID_SIZE**2])
        prior.mark_basis.copy_(mean_and_basis[:, PRIOR_GRID_SIZE**2 :] / _LANDMARK_BASIS_WEIGHT)
        regression[0] -= mean
        return regression @ np.linalg.pinv(basis)


def _collect_landmarks(manifest: DatasetManifest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N, 68, 2) landmarks to fit, the (N,) index of each face's capture group, and that group's size."""
    images = [
        image
        for index, image in enumerate(manifest.images)
        if image.landmark_uncertainty < MAX_LANDMARK_UNCERTAINTY
        and (image.person or index % _UNPAIRED_IMAGE_STRIDE == 0)
    ]
    landmarks = [
        image.landmarks
        if estimate_pose(image.landmarks).yaw > 0 or image.person
        else mirror_landmarks(image.landmarks, 0)
        for image in images
    ]
    group_names = [image.person + image.capture_group or str(image.path) for image in images]
    _, group_indices, group_sizes = np.unique(group_names, return_inverse=True, return_counts=True)
    return np.array(landmarks), group_indices, group_sizes[group_indices]


def _compute_mean_pixel_error(difference: Tensor) -> Tensor:
    """`difference` is in flow units."""
    return (difference / FLOW_UNITS_PER_PIXEL).abs().mean()


def _compute_frontal_matrix(landmarks_3d: np.ndarray) -> np.ndarray:
    """Return the (4, 4) matrix from centimeters to the frontal view in flow units, with depth 0 at the crop's pivot."""
    five_points = extract_five_points(landmarks_3d)
    frontal_points = normalize_coordinates(torch.from_numpy(FRONTAL_POINTS)).numpy()
    similarity = estimate_similarity(five_points[:, :2], frontal_points)
    scale = np.hypot(*similarity[0, :2])
    pivot_depth = (PIVOT_DEPTH_CM - extract_five_points(MEAN_FACE)[:, 2].mean()) * PIXELS_PER_CM * FLOW_UNITS_PER_PIXEL
    depth_row = [0, 0, scale, -scale * five_points[:, 2].mean() - pivot_depth]
    return np.array([*np.insert(similarity, 2, 0, axis=1), depth_row, [0, 0, 0, 1]])


def _render_depth_map(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the (64, 64) depth of (V, 3) `vertices` in flow units.

    The openings of the eyes and mouth are filled, and the depth increases smoothly outside the silhouette.
    """
    pixel_vertices = ((vertices + 1) * _RENDER_SIZE / 2 - 0.5).astype(np.float32)
    front_triangles = triangles[vertices[triangles[:, 0], 2] < _MAX_TRIANGLE_DEPTH]
    vertex_depths = vertices[:, 2:].astype(np.float32)
    depth, coverage_mask = rasterize_triangles(pixel_vertices, front_triangles, vertex_depths, _RENDER_SIZE)
    distances = cv2.distanceTransform((~coverage_mask).astype(np.uint8), cv2.DIST_L2, 3)
    distances[_OPENINGS_REGION] = 0
    depth = inpaint_push_pull(depth[..., 0], coverage_mask) + _BACKGROUND_DEPTH_SLOPE * distances * 2 / _RENDER_SIZE
    face_region_mask = np.zeros((_RENDER_SIZE, _RENDER_SIZE), np.float32)
    face_region_mask[_FACE_REGION] = 1
    face_mask = cv2.GaussianBlur(face_region_mask, (0, 0), _FACE_MASK_SIGMA)
    face_depth, outer_depth = (
        cv2.GaussianBlur(depth, (0, 0), sigma) for sigma in (_FACE_DEPTH_SIGMA, _OUTER_DEPTH_SIGMA)
    )
    depth = face_mask * face_depth + (1 - face_mask) * outer_depth
    return cv2.resize(depth, (PRIOR_GRID_SIZE, PRIOR_GRID_SIZE), interpolation=cv2.INTER_AREA)
