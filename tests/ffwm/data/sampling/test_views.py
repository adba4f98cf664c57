import numpy as np

from ffwm.data.labels import MAX_LANDMARK_UNCERTAINTY
from ffwm.data.manifest import LabeledImage
from ffwm.data.sampling.views import build_face_sampler
from sdk.geometry.pose import MEAN_FACE


def test_face_sampler_includes_large_confident_bystanders():
    # The labeled face, a bystander, one with a low score, and one that is too small.
    boxes = np.array([[0, 0, 99, 99, 0.9], [100, 0, 150, 50, 0.8], [0, 100, 50, 150, 0.4], [160, 0, 170, 10, 0.9]])
    image = LabeledImage("image.png", "mask.png", "", "", boxes, boxes[0, :4], MEAN_FACE[:, :2], 0)
    sampler = build_face_sampler([image], hard_face_fraction=0.25)
    rng = np.random.default_rng(0)
    faces = [sampler(rng) for _ in range(400)]
    hard_faces = [face for face in faces if face.landmark_uncertainty >= MAX_LANDMARK_UNCERTAINTY]
    assert {tuple(face.box) for face in hard_faces} == {(100, 0, 150, 50)}
    assert 75 < len(hard_faces) < 125
