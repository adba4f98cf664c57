"""The stages that follow reading a frame: detect, landmarks, crop, frontalize, embed and refine."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sdk.common.batching import split_into_batches
from sdk.common.tracing import trace_stage
from sdk.detection.locator import Detections, FaceLocator
from sdk.errors import ClosedError, Error
from sdk.face import Face, defer_refinement
from sdk.geometry.boxes import clip_boxes, compute_landmark_box
from sdk.geometry.pose import Pose, estimate_pose
from sdk.identity.recognizer import Recognizer
from sdk.identity.refinement import compute_refinement_strength, refine_identity
from sdk.methods.base import FrontalView
from sdk.methods.registry import load_method
from sdk.pipeline.arguments import validate_boxes, validate_landmarks
from sdk.pipeline.options import PipelineOptions

# The approximate box of a face in an aligned crop, in its pixels.
_BOX_IN_CROP = np.array([24.0, 20.0, 112.0, 124.0])


class Pipeline:
    """Owns the networks of one configuration. It is thread-safe, and keeps no state between frames.

    Frames are contiguous (H, W, 3) BGR uint8 arrays. `options.backend` is not "auto".
    `recognizer` is another pipeline's, to use instead of loading `options.recognizer` again.
    """

    def __init__(self, options: PipelineOptions, recognizer: Recognizer | None = None) -> None:
        self.options = options
        self.method = load_method(options.method, options.model, options.backend, options.threads, options.size)
        self.locator = FaceLocator(options.backend, options.threads, options.min_face)
        if options.recognizer and not recognizer:
            recognizer = Recognizer(options.recognizer, options.backend, options.threads)
        self._recognizer = recognizer

    @property
    def recognizer(self) -> Recognizer | None:
        """None if `options.recognizer` is."""
        recognizer = self._recognizer
        if self.options.recognizer and not recognizer:
            raise ClosedError
        return recognizer

    def locate_faces(self, frame: np.ndarray, boxes: ArrayLike | None, landmarks: ArrayLike | None) -> Detections:
        """Run the detector and the landmark network, unless the caller's `boxes` or `landmarks` replace them."""
        face_boxes = None if boxes is None else validate_boxes(boxes, frame)
        if landmarks is not None:
            face_landmarks = validate_landmarks(landmarks, frame)
            if face_boxes is None:
                face_boxes = np.reshape([compute_landmark_box(points) for points in face_landmarks], (-1, 4))
                face_boxes = clip_boxes(face_boxes, frame.shape)
            elif len(face_boxes) != len(face_landmarks):
                raise Error(f"There are {len(face_boxes)} boxes but landmarks for {len(face_landmarks)} faces.")
            return Detections(face_boxes, np.ones(len(face_landmarks)), face_landmarks)
        if face_boxes is not None:
            face_landmarks, scores = self.locator.locate_landmarks([frame] * len(face_boxes), face_boxes)
            return Detections(face_boxes, scores, face_landmarks)
        return self.locator.locate_faces(frame)

    def frontalize_faces(
        self, frame: np.ndarray, detections: Detections, track_ids: Sequence[int | None]
    ) -> list[Face]:
        """Return a `Face` for each detection. Identity refinement is deferred until its `image` is read."""
        poses = [estimate_pose(points) for points in detections.landmarks]
        views: list[FrontalView] = []
        for batch in split_into_batches(len(poses)):
            with trace_stage("frontalize"):
                frames = [frame] * len(poses[batch])
                views += self.method.frontalize_faces(frames, detections.landmarks[batch], poses[batch])
        faces = [
            Face(view.image, view.visibility, tuple(box), score, landmarks, pose.yaw, pose.pitch, pose.roll, track_id)
            for view, box, score, landmarks, pose, track_id in zip(
                views,
                detections.boxes.tolist(),
                detections.scores.tolist(),
                detections.landmarks.astype(np.float32),
                poses,
                track_ids,
                strict=True,
            )
        ]
        if not faces or not (recognizer := self.recognizer):
            return faces
        with trace_stage("embed"):
            embeddings = recognizer.embed_faces(frame, detections.landmarks)
        for index, (embedding, pose) in enumerate(zip(embeddings, poses, strict=True)):
            faces[index] = replace(faces[index], embedding=embedding)
            if compute_refinement_strength(pose):
                # The copy is unaffected if the caller modifies `Face.embedding`.
                refine_image = partial(_refine_image, recognizer, embedding.copy(), pose)
                faces[index] = defer_refinement(faces[index], refine_image)
        return faces

    def frontalize_with_pose(self, frame: np.ndarray, face: Face, pose: Pose) -> np.ndarray:
        """Return the unrefined image that `face` would have if its pose were `pose`."""
        with trace_stage("frontalize"):
            return self.method.frontalize_faces([frame], face.landmarks[None].astype(float), [pose])[0].image

    def frontalize_crops(self, crops: np.ndarray) -> list[np.ndarray]:
        """Return the frontal images of (N, 128, 128, 3) `crops`."""
        images = []
        for batch in split_into_batches(len(crops)):
            images += self._frontalize_crop_batch(crops[batch])
        return images

    def close(self) -> None:
        self.method.close()
        self.locator.close()
        # Not closed, because a face whose refinement is deferred still refers to it.
        self._recognizer = None

    def _frontalize_crop_batch(self, crops: np.ndarray) -> list[np.ndarray]:
        if not (recognizer := self.recognizer):
            return self.method.frontalize_crops(crops, self._locate_crop_landmarks)
        landmarks = self._locate_crop_landmarks(crops)
        images = self.method.frontalize_crops(crops, lambda _: landmarks)
        for index, pose in enumerate(map(estimate_pose, landmarks)):
            if compute_refinement_strength(pose):
                with trace_stage("embed"):
                    (embedding,) = recognizer.embed_faces(crops[index], landmarks[index, None])
                images[index] = _refine_image(recognizer, embedding, pose, images[index])
        return images

    def _locate_crop_landmarks(self, crops: np.ndarray) -> np.ndarray:
        return self.locator.locate_landmarks(list(crops), np.tile(_BOX_IN_CROP, (len(crops), 1)))[0]


def _refine_image(recognizer: Recognizer, embedding: np.ndarray, pose: Pose, image: np.ndarray) -> np.ndarray:
    with trace_stage("refine"):
        compute_gradient = partial(recognizer.compute_gradient, target=embedding)
        return refine_identity(image, compute_gradient, compute_refinement_strength(pose))
