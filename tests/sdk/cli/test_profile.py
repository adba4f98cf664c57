"""`frontalize profile`."""

import json
import os
import platform

import pytest

from sdk.cli import main
from sdk.cli.profile import machine
from sdk.cli.profile.machine import SensorSample, summarize_sensors
from sdk.cli.profile.synthetic_video import MAX_FACE_COUNT
from tests.support.arcface_models import write_arcface_model
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video


def test_profile_uses_synthetic_source_and_continues_after_failed_method(tmp_path, monkeypatch, capsys):
    nvpmodel_stub = tmp_path / "nvpmodel"
    nvpmodel_stub.write_text("#!/bin/sh\nprintf 'NV Fan Mode:cool\\nNV Power Mode: MAXN\\n0\\n'")
    nvpmodel_stub.chmod(0o755)
    lscpu_stub = tmp_path / "lscpu"
    lscpu_stub.write_text("#!/bin/sh\nprintf 'BIOS Model name: other\\n  Model name:   Cortex-A78AE\\n'")
    lscpu_stub.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    report_path = tmp_path / "report.json"
    trace_path = tmp_path / "trace.json"
    output_options = ["--json", str(report_path), "--trace", str(trace_path)]
    assert main(["profile", "--frames", "6", "--warm-up", "1", "--method", "ffwm,none,ffwm", *output_options]) == 1

    captured = capsys.readouterr()
    assert "'none' is not available" in captured.err
    assert "whole call, p99" in captured.out
    report = json.loads(report_path.read_text())
    assert report["machine"]["power_mode"] == "MAXN"
    assert report["machine"]["cpu_model"] == "Cortex-A78AE"
    run, _ = report["runs"]
    assert (run["width"], run["height"]) == (1280, 720)
    assert (run["frames"], run["faces_per_frame"], run["stages"]["whole call"]["count"]) == (6, 1, 6)
    assert run["cold_start_ms"] > run["stages"]["whole call"]["min"]
    assert {event["pid"] for event in json.loads(trace_path.read_text())["traceEvents"]} == {1, 3}


def test_profile_does_not_overwrite_its_source(tmp_path, capsys):
    video_path = write_video(tmp_path / "clip.mp4", [render_scene()])
    original_contents = video_path.read_bytes()
    assert main(["profile", str(video_path), "--json", str(video_path)]) == 2
    assert "must be different files" in capsys.readouterr().err
    assert video_path.read_bytes() == original_contents


def run_profile(tmp_path, *arguments):
    """Return the exit status and the runs of the report."""
    report_path = tmp_path / "report.json"
    options = ["--frames=3", "--warm-up=1", "--threads=1", "--json", report_path]
    return main(["profile", *map(str, [*arguments, *options])]), json.loads(report_path.read_text())["runs"]


def test_profile_sweeps_upright_faces_and_fails_over_budget(tmp_path, capsys):
    status, runs = run_profile(tmp_path, "--faces", f"0,{MAX_FACE_COUNT}", "--rotation=90", "--budget=0.0001")
    assert status == 1
    assert [(run["faces_per_frame"], run["within_budget"]) for run in runs] == [(0, False), (MAX_FACE_COUNT, False)]
    assert (runs[0]["width"], runs[0]["height"]) == (720, 1280)
    assert capsys.readouterr().out.count("FAIL: ffwm on") == 2


def test_profile_measures_concurrent_sources_with_recognizer_and_sensors(tmp_path, monkeypatch, capsys):
    sensor_files = {
        "hwmon/hwmon1": {"name": "ina3221", "in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1200},
        "hwmon/hwmon2": {"name": "other", "in1_label": "FAN", "in1_input": 1, "curr1_input": 1},
        "thermal/thermal_zone0": {"type": "gpu-thermal", "temp": 51500},
        "thermal/thermal_zone1": {"type": "cv0-thermal", "temp": -256000},
        "thermal/thermal_zone2": {"type": "cv1-thermal", "temp": ""},
    }
    for directory, attributes in sensor_files.items():
        (tmp_path / directory).mkdir(parents=True)
        for name, value in attributes.items():
            (tmp_path / directory / name).write_text(f"{value}\n")
    monkeypatch.setattr(machine, "SENSOR_DIRECTORY", tmp_path)
    monkeypatch.setattr(platform, "release", lambda: "5.15.148-tegra")
    sources = [
        write_video(tmp_path / "clip.mp4", [render_scene(("a_45", 20, 50))] * 5),
        SAMPLE_FACE_DIRECTORY / "a_80.jpg",
    ]
    recognizer_path = write_arcface_model(tmp_path / "recognizer.onnx")
    status, runs = run_profile(tmp_path, *sources, "--recognizer", recognizer_path, "--budget=1e9")
    assert status == 0
    assert [run["source"] for run in runs] == list(map(str, sources))
    for run in runs:
        assert (run["concurrent_sources"], run["frames"], run["within_budget"]) == (2, 3, True)
        assert run["stages"]["refine"]["count"] == run["latency"]["count"] == 3
        assert run["power_w"] == {"VDD_IN": {"mean": 6, "max": 6}}
        assert run["temperature_c"] == {"gpu-thermal": {"mean": 51.5, "max": 51.5}}
    assert "power W, mean/max: VDD_IN 6.0/6.0" in capsys.readouterr().out


def test_sensor_summary_covers_only_the_measured_interval():
    samples = [SensorSample(time, {"VDD_IN": watts}, {}) for time, watts in enumerate([20, 4, 8, 30])]
    assert summarize_sensors(samples, 0.5, 2.5) == {"power_w": {"VDD_IN": {"mean": 6, "max": 8}}, "temperature_c": None}
    assert summarize_sensors(samples, 1.2, 1.3)["power_w"] == {"VDD_IN": {"mean": 8, "max": 8}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--budget=0"], "--budget must be a positive number"),
        (["--budget=nan"], "--budget must be a positive number"),
        (["--faces=1,two"], "--faces must be an integer from 0 to 32, not 'two'"),
        (["--faces=2", "clip.mp4"], "cannot be used with a source"),
        (["--recognizer=model.onnx", "--json=model.onnx"], "must be different files"),
    ],
)
def test_profile_rejects_invalid_options(capsys, arguments, message):
    assert main(["profile", *arguments]) == 2
    assert message in capsys.readouterr().err
