import numpy as np
import pytest
from sklearn.linear_model import Lasso

import sdk
from sdk.exemplar import Recognizer
from sdk.exemplar.recognizer import solve_nonnegative_lasso
from tests.support.samples import load_sample_image

IMAGE = load_sample_image("a", 0)


@pytest.mark.parametrize("method", ["exemplar", "ffwm"])
def test_recognizer_identifies_posed_faces_and_rejects_impostor(method):
    def frontalize_sample(person, yaw):
        return sdk.frontalize(load_sample_image(person, yaw), method=method)[0]

    recognizer = Recognizer({person: [frontalize_sample(person, 0)] for person in "abc"})
    names = [recognizer(frontalize_sample(person, yaw)).person for person in "abc" for yaw in (45, 80)]
    assert names == list("aabbcc")
    assert recognizer(frontalize_sample("d", 0)).person is None
    blank_match = recognizer(np.zeros((64, 64), np.uint8))
    assert (blank_match.person, blank_match.confidence) == (None, 0)
    assert recognizer(frontalize_sample("b", 45).image // 2).person == "b"


def test_recognizer_prefers_sparse_reconstruction_to_nearest_neighbor():
    faces = np.random.default_rng(0).normal(0, 12, (40, 64, 64))
    # The probe combines the four faces of person 0, but its nearest neighbor is the first face of person 1.
    probe = faces[:4].sum(0) / 2
    faces[4] = 0.55 * probe + 0.83 * faces[4]
    images = (128 + np.array([*faces, probe])).astype(np.uint8)
    recognizer = Recognizer({str(person): images[4 * person : 4 * person + 4] for person in range(10)}, threshold=0)
    assert np.corrcoef(images.reshape(41, -1))[-1, :-1].argmax() == 4
    assert recognizer(images[-1]).person == "0"


def test_solve_nonnegative_lasso_matches_full_solution_with_small_working_set():
    vectors = np.random.default_rng(0).normal(size=(2001, 40))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    probe = vectors[0]
    atoms = vectors[1:]
    indices, weights = solve_nonnegative_lasso(atoms, probe)
    reference = Lasso(0.05 / 40, fit_intercept=False, positive=True, tol=1e-8, max_iter=50_000).fit(atoms.T, probe)
    assert len(indices) < 500
    assert np.abs(np.bincount(indices, weights, len(atoms)) - reference.coef_).max() < 0.02


@pytest.mark.parametrize(
    ("gallery", "message"),
    [
        ({"a": [IMAGE], "b": []}, "at least two people, not 1"),
        ({"a": [IMAGE], "b": [IMAGE]}, "All faces in gallery are identical"),
        ({"a": IMAGE}, "square image, not an array of shape"),
        ({"a": ["a.jpg"]}, "not str. Frontalize the image first"),
        ([IMAGE], "gallery must be a dict"),
    ],
)
def test_recognizer_rejects_invalid_gallery(gallery, message):
    with pytest.raises(sdk.Error, match=message):
        Recognizer(gallery)
