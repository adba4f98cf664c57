import copy
import multiprocessing
import os
import pickle
import shutil
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest

import sdk
from sdk.geometry.pose import Pose
from sdk.identity.recognizer import Recognizer, normalize_embedding
from sdk.identity.refinement import compute_refinement_strength, refine_identity
from sdk.imaging.resampling import resize_square
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from tests.support.arcface_models import EMBEDDING_LENGTH, create_weights, write_arcface_model
from tests.support.docs import extract_code_blocks
from tests.support.samples import SAMPLE_FACE_DIRECTORY, load_sample_image
from tests.support.scenes import write_video

PROFILE = load_sample_image("a", 80)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_arcface_model(tmp_path_factory.mktemp("recognizer") / "arcface.onnx")


@pytest.fixture(scope="module")
def refining_frontalizer(model_path):
    with sdk.Frontalizer(threads=1, recognizer=model_path) as instance:
        yield instance


@pytest.fixture
def gradient_calls(monkeypatch):
    calls = []
    compute_gradient = Recognizer.compute_gradient

    def record_call(self, crop, target):
        calls.append(crop)
        return compute_gradient(self, crop, target)

    monkeypatch.setattr(Recognizer, "compute_gradient", record_call)
    return calls


def measure_similarity(model_path, image, embedding):
    crop = resize_square(image, 128)[None, 8:120, 8:120, ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    return normalize_embedding(OnnxRuntimeRunner(model_path, 1).run({"x": crop})["embedding"]) @ embedding


def stream_one_face(frontalizer):
    return next(frontalizer.stream([PROFILE]))[1][0]


@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("shift", [(0.6, 0), (0, 0.6)])
def test_refine_identity_recovers_symmetric_displacement(shift, size):
    """The objective is the negative squared distance to a face whose features moved apart, or up."""
    face = cv2.GaussianBlur(resize_square(load_sample_image("a", 0), 128), (0, 0), 1.5)
    x, y = np.meshgrid(*[np.arange(128, dtype=np.float32)] * 2)
    target = cv2.remap(face, x + shift[0] * np.tanh((x - 63.5) / 8), y + shift[1], cv2.INTER_CUBIC).astype(np.float32)
    calls = []

    def compute_gradient(crop):
        calls.append(crop)
        return (target[8:120, 8:120][:, :: 1 if len(calls) % 2 else -1] - crop).transpose(2, 0, 1)

    refined = resize_square(refine_identity(resize_square(face, size), compute_gradient, 1), 128)
    errors = [np.square(image - target)[40:104, 36:92].mean() for image in (face, refined)]
    assert errors[1] < 0.7 * errors[0]


def test_refine_identity_is_symmetric_and_confined_to_face():
    image = np.full((128, 128, 3), 100, np.uint8)
    gradient = np.random.default_rng(0).normal(size=(3, 112, 112)).astype(np.float32)
    gradient[..., 56:] = 0
    refined = refine_identity(image, lambda crop: gradient, 1)
    assert np.abs(refined.astype(int) - 100).max() > 3
    assert cv2.absdiff(refined, refined[:, ::-1]).max() <= 1
    assert (refined[:, :6] == 100).all() and (refined[:24, :24] == 100).all()


def test_refine_identity_keeps_image_if_gradient_is_zero():
    image = resize_square(PROFILE, 128)
    assert np.array_equal(refine_identity(image, lambda crop: np.zeros((3, 112, 112), np.float32), 1), image)


def test_refinement_strength_fades_in_from_20_degrees():
    poses = [Pose(0, 0, 90), Pose(-20, 0, 0), Pose(21, 0, 0), Pose(-45, 0, 0), Pose(0, 60, 0)]
    assert list(map(compute_refinement_strength, poses)) == pytest.approx([0, 0, 0.07, 1, 1], abs=0.04)


@pytest.mark.parametrize(("method", "size"), [("ffwm", 128), ("ffwm", 300), ("exemplar", 75), ("exemplar-paper", 128)])
def test_recognizer_option_increases_similarity(model_path, method, size):
    options = {"method": method, "size": size, "threads": 1}
    (plain_face,) = sdk.frontalize(PROFILE, **options)
    (face,) = sdk.frontalize(PROFILE, recognizer=str(model_path), **options)
    assert plain_face.embedding is None and plain_face.unrefined_image is plain_face.image
    assert face.embedding.shape == (EMBEDDING_LENGTH,) and face.embedding.dtype == np.float32
    assert face.image.shape == (size, size, 3) and face.image.dtype == np.uint8
    assert np.array_equal(face.unrefined_image, plain_face.image) and face.quality == plain_face.quality
    before, after = (measure_similarity(model_path, result.image, face.embedding) for result in (plain_face, face))
    assert after > before + 0.01


def test_recognizer_option_leaves_frontal_face_unchanged(frontalizer, refining_frontalizer, gradient_calls):
    frame = load_sample_image("a", 0)
    (face,) = refining_frontalizer(frame)
    assert np.array_equal(face.image, frontalizer(frame)[0].image) and not gradient_calls
    assert np.linalg.norm(face.embedding) == pytest.approx(1)
    assert refining_frontalizer(np.zeros_like(frame)) == []


def test_recognizer_option_rejects_non_path():
    with pytest.raises(sdk.Error, match="recognizer must be the path of an ArcFace-style ONNX file, not bool"):
        sdk.Frontalizer(recognizer=True)


def test_frontalize_reloads_rewritten_recognizer(tmp_path):
    path = write_arcface_model(tmp_path / "arcface.onnx")
    embedding = sdk.frontalize(PROFILE, threads=1, recognizer=path)[0].embedding
    write_arcface_model(tmp_path / "new.onnx", weights={"matrix": -create_weights()["matrix"]}).replace(path)
    np.testing.assert_allclose(sdk.frontalize(PROFILE, threads=1, recognizer=path)[0].embedding, -embedding, atol=1e-6)


def test_frontalize_crops_refines_only_non_frontal_crops(frontalizer, refining_frontalizer, model_path):
    crops = np.concatenate([frontalizer.crop(load_sample_image("a", yaw)) for yaw in (0, 80)])
    plain_images, images = (instance.frontalize_crops(crops) for instance in (frontalizer, refining_frontalizer))
    embedding = refining_frontalizer(PROFILE)[0].embedding
    assert np.array_equal(images[0], plain_images[0])
    before, after = (measure_similarity(model_path, batch[1], embedding) for batch in (plain_images, images))
    assert after > before + 0.01


def test_call_refines_before_returning(refining_frontalizer):
    with sdk.Profiler(warm_up=0) as profiler:
        refining_frontalizer(PROFILE)
    assert list(profiler.stages())[-4:] == ["frontalize", "embed", "refine", "whole call"]


def test_stream_refines_once_on_first_image_access(refining_frontalizer, gradient_calls):
    face = stream_one_face(refining_frontalizer)
    assert 0 < face.quality < 1 and face.embedding.any() and "track_id=0" in repr(face)
    assert not hasattr(face, "missing") and not gradient_calls
    image = face.image
    call_count = len(gradient_calls)
    assert face.image is image and len(gradient_calls) == call_count > 0
    assert not np.array_equal(image, face.unrefined_image)


@pytest.mark.parametrize("clone", [lambda face: pickle.loads(pickle.dumps(face)), copy.copy, copy.deepcopy])
def test_deferred_face_copies_with_refined_image(refining_frontalizer, clone):
    expected = stream_one_face(refining_frontalizer)
    face = clone(stream_one_face(refining_frontalizer))
    for name in ("image", "unrefined_image", "embedding", "quality"):
        assert np.array_equal(getattr(face, name), getattr(expected, name))


def test_deferred_face_supports_replace(refining_frontalizer, gradient_calls):
    face = stream_one_face(refining_frontalizer)
    image = np.zeros_like(face.unrefined_image)
    replaced_face = replace(face, image=image)
    assert replaced_face.image is image and replaced_face.unrefined_image is image and not gradient_calls
    assert replace(face, track_id=7).image is face.image


def test_deferred_face_keeps_recognizer_after_close_until_refined(model_path, tmp_path):
    with sdk.Frontalizer(recognizer=model_path) as frontalizer:
        recognizer_reference = weakref.ref(frontalizer._pipeline.recognizer)
        ((_, (face,)),) = frontalizer.stream(write_video(tmp_path / "clip.mp4", [PROFILE]))
    assert recognizer_reference()
    assert not np.array_equal(face.image, face.unrefined_image)
    assert not recognizer_reference()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_deferred_face_refines_in_forked_child(refining_frontalizer):
    face = stream_one_face(refining_frontalizer)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(face.image))
    child.start()
    assert np.array_equal(queue.get(timeout=60), face.image)
    child.join()


def test_documented_example_prints_similarity(model_path, monkeypatch, capsys):
    monkeypatch.chdir(model_path.parent)
    shutil.copytree(SAMPLE_FACE_DIRECTORY, "samples/faces")
    exec(extract_code_blocks("identity.md", "py")[0], {})
    assert capsys.readouterr().out.startswith("(128, 128, 3) cosine similarity: 0.")
