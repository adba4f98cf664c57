"""`frontalize doctor`, and the packages that an install adds to a Jetson."""

import platform
import sys

import pytest
from packaging.requirements import Requirement

from sdk.cli import main
from tests.support.samples import REPOSITORY_ROOT

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


def test_doctor_builds_nothing(tensorrt_state, fake_toolchain, tmp_path, capsys):
    main(["doctor"])
    stdout = capsys.readouterr().out
    assert "Orin, sm_87" in stdout
    assert "not compiled yet" in stdout
    assert "auto selects      tensorrt" in stdout
    assert not tensorrt_state.built_models
    assert not (tmp_path / "cache").exists()


def test_doctor_names_missing_dla_compiler(fake_gpu, monkeypatch, tmp_path, capsys):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    main(["doctor"])
    assert "sudo apt install nvidia-l4t-dla-compiler" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kernel_release", "packages", "fix_command"),
    [
        ("6.8.0", ["onnxruntime", "onnxruntime_gpu"], "&& pip install onnxruntime-gpu"),
        ("6.8.0", ["opencv_python", "opencv_python_headless"], "-y opencv-python opencv-python-headless &&"),
        ("5.15.148-tegra", ["opencv_python", "opencv_python_headless"], "-y opencv-python opencv-python-headless &&"),
        ("5.15.148-tegra", ["tensorrt_cu12"], "pip uninstall -y tensorrt tensorrt-cu12\n"),
        ("5.15.148-tegra", ["onnxruntime", "tensorrt", "opencv_python"], None),
    ],
)
def test_doctor_prints_fix_for_package_conflict(
    fake_gpu, monkeypatch, tmp_path, capsys, kernel_release, packages, fix_command
):
    for package in packages:
        (tmp_path / f"{package}-1.0.dist-info").mkdir()
    fake_gpu.device_count = 0
    with monkeypatch.context() as patch:
        patch.setattr(platform, "release", lambda: kernel_release)
        patch.setattr(sys, "path", [str(tmp_path)])
        assert main(["doctor"]) == (1 if fix_command else 0)
    assert (fix_command or "No package conflicts") in capsys.readouterr().out


@pytest.mark.parametrize(("kernel_release", "is_jetson"), [("5.15.148-tegra", True), ("6.8.0-45-generic", False)])
def test_dependencies_exclude_jetpack_packages_on_jetson(kernel_release, is_jetson):
    project = pytest.importorskip("tomllib").loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    requirements = [
        requirement
        for requirement in map(Requirement, project["dependencies"] + project["optional-dependencies"]["tensorrt"])
        if not requirement.marker or requirement.marker.evaluate({"platform_release": kernel_release})
    ]
    jetpack_packages = {"tensorrt"}
    installed_packages = {requirement.name for requirement in requirements}
    assert installed_packages & jetpack_packages == (set() if is_jetson else jetpack_packages)
    assert "opencv-python" in installed_packages
    allows_numpy_2 = all("2.2" in requirement.specifier for requirement in requirements if requirement.name == "numpy")
    assert allows_numpy_2 != is_jetson
