"""The programs in samples/ run, with a video file in place of a camera."""

import json
import os
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video

SAMPLE_LINE_LIMIT = 40


@pytest.fixture
def run_sample(tmp_path, monkeypatch, capsys):
    """A function that runs a sample in a directory with clip.mp4, and returns its standard output."""

    def run_program(name, *arguments):
        path = REPOSITORY_ROOT / "samples" / name
        assert len(path.read_text().splitlines()) < SAMPLE_LINE_LIMIT
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    write_video(Path("clip.mp4"), [render_scene(("a_45", 200 + index, 100)) for index in range(8)])
    return run_program


def test_photo_sample_writes_face(run_sample):
    assert re.match(r"face_0\.png: yaw -?\d+ degrees", run_sample("photo.py", SAMPLE_FACE_DIRECTORY / "a_80.jpg"))
    assert cv2.imread("face_0.png").shape == (128, 128, 3)


def test_webcam_sample_overlays_face_and_stops_on_q(run_sample, monkeypatch):
    displayed_frames = []
    monkeypatch.setattr(cv2, "imshow", lambda title, frame: displayed_frames.append(frame))
    monkeypatch.setattr(cv2, "waitKey", lambda delay: ord("q") if len(displayed_frames) == 3 else -1)
    run_sample("webcam.py", "clip.mp4")
    assert len(displayed_frames) == 3
    assert displayed_frames[0][:128, :128].std() > 20


def test_jetson_csi_sample_saves_each_track_once(run_sample):
    assert run_sample("jetson_csi.py", "clip.mp4").count("person") == 1
    assert os.path.isfile("person_0.png")


def test_profiling_sample_prints_table_and_writes_trace(run_sample):
    assert "whole call" in run_sample("profiling.py", "clip.mp4")
    assert "frontalize" in {event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}


class StubDetector:
    """Detects one face in the center of every image."""

    def setInputSize(self, size):
        self.size = size

    def detect(self, image):
        return 1, np.array([[0.2, 0.15, 0.6, 0.75]]) * np.tile(self.size, 2)


class StubRecognizer:
    """Returns the zero-mean pixels of the inner face as the embedding."""

    def setInput(self, blob):
        assert blob.shape == (1, 3, 112, 112) and -1 <= blob.min() < 0 < blob.max() <= 1
        self.inner_face = blob[0, :, 36:104, 30:82]

    def forward(self):
        return self.inner_face - self.inner_face.mean((1, 2), keepdims=True)


def test_own_pipeline_sample_scores_same_person_above_impostor(run_sample, monkeypatch):
    monkeypatch.setattr(cv2, "FaceDetectorYN", SimpleNamespace(create=lambda *args, **kwargs: StubDetector()))
    monkeypatch.setattr(cv2.dnn, "readNetFromONNX", lambda path: StubRecognizer())

    def compute_similarity(probe_name):
        image_paths = [SAMPLE_FACE_DIRECTORY / name for name in ("a_00.jpg", probe_name)]
        return float(run_sample("own_pipeline.py", "yunet.onnx", "arcface.onnx", *image_paths).split()[1])

    assert compute_similarity("a_45.jpg") > compute_similarity("d_45.jpg")
