"""Run the kernel sources on the CPU under AddressSanitizer, through the plugin's interface, and on a GPU."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from sdk.gpu.driver import get_gpu_count

TEST_DIRECTORY = Path(__file__).parent
KERNEL_DIRECTORY = TEST_DIRECTORY.parent.parent / "kernels"
SOURCES = [KERNEL_DIRECTORY / "grid_sample.cu", KERNEL_DIRECTORY / "guided_filter.cu", TEST_DIRECTORY / "driver.cpp"]
REFERENCE_PATH = KERNEL_DIRECTORY.parent.parent / "shared" / "reference" / "ffwm_outputs.npz"
TENSORRT_INCLUDE_DIRECTORY = os.environ.get("TENSORRT_INCLUDE_DIR")
FLOAT, HALF, PACKED = range(3)


def require_programs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


requires_headers = pytest.mark.skipif(
    not TENSORRT_INCLUDE_DIRECTORY, reason="needs TensorRT's headers in TENSORRT_INCLUDE_DIR"
)
requires_gpu = pytest.mark.skipif(not get_gpu_count(), reason="needs a GPU")
CPU_COMPILE_COMMAND = [
    "g++",
    "-std=c++20",
    "-O1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]
CPU_COMPILE_COMMAND += [f"-I{TEST_DIRECTORY / 'cpu_cuda'}", "-x", "c++"]
BUILDS = [
    pytest.param(CPU_COMPILE_COMMAND, id="cpu", marks=require_programs("g++")),
    pytest.param(
        [*CPU_COMPILE_COMMAND, "-DPLUGIN", f"-I{TENSORRT_INCLUDE_DIRECTORY}", KERNEL_DIRECTORY / "plugin.cpp"],
        id="plugin",
        marks=requires_headers,
    ),
    pytest.param(
        ["nvcc", "-std=c++17", "-arch=native"],
        id="gpu",
        marks=[pytest.mark.gpu, requires_gpu, require_programs("nvcc")],
    ),
]


@pytest.fixture(scope="module", params=BUILDS)
def run_kernel(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("kernels") / "driver"
    subprocess.run([*request.param, f"-I{KERNEL_DIRECTORY}", *SOURCES, "-o", program], check=True)

    def run_driver(operation, layout, first, second, *settings):
        """Return the output as a flat float64 tensor, in the memory order of `layout`."""
        arguments = [program, operation, *map(str, (layout, *first.shape, *settings))]
        first = first.permute(0, 2, 3, 1) if layout == PACKED else first
        process = subprocess.run(
            arguments, input=first.numpy().tobytes() + second.numpy().tobytes(), capture_output=True
        )
        assert process.returncode == 0, process.stderr.decode()
        return torch.tensor(np.frombuffer(process.stdout, first.numpy().dtype)).double()

    return run_driver


def create_random_tensor(layout, *shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).to(torch.half if layout else torch.float)


def assert_close(result, expected, layout):
    expected = expected.permute(0, 2, 3, 1) if layout == PACKED else expected
    torch.testing.assert_close(result, expected.flatten(), atol=1e-4, rtol=2**-11 if layout else 0)


@pytest.mark.parametrize("layout", [FLOAT, HALF, PACKED])
@pytest.mark.parametrize(
    ("shape", "output_size", "mirror"),
    [
        ((2, 16, 32, 32), (32, 32), 1),
        ((3, 5, 7, 13), (9, 5), 1),
        ((1, 3, 1, 1), (4, 3), 0),
        ((2, 9, 20, 6), (1, 31), 0),
    ],
)
def test_grid_sample_matches_pytorch(run_kernel, layout, shape, output_size, mirror):
    batch, channels, *size = shape
    features = create_random_tensor(layout, batch, channels + (-channels % 8 if layout == PACKED else 0), *size)
    flow = 2.6 * create_random_tensor(FLOAT, batch, 2, *output_size, seed=1) - 1.3
    flow[0, :, 0, :3] = torch.tensor([-1, 1, 0])
    warped = functional.grid_sample(features.double(), flow.double().permute(0, 2, 3, 1), align_corners=False)
    expected = torch.cat([warped, warped.flip(3)], 1) if mirror else warped
    assert_close(run_kernel("sample", layout, features, flow, *output_size, mirror), expected, layout)


@pytest.mark.parametrize("layout", [FLOAT, HALF, PACKED])
def test_grid_sample_returns_zeros_for_extreme_coordinates(run_kernel, layout):
    extreme_coordinates = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -1e9])
    flow = torch.stack(
        [torch.stack([extreme_coordinates, torch.zeros(7)]), torch.stack([torch.zeros(7), extreme_coordinates])]
    )[None]
    result = run_kernel("sample", layout, create_random_tensor(layout, 1, 8, 5, 5) * torch.inf, flow, 2, 7, 1)
    assert torch.equal(result, torch.zeros(16 * 14).double())


def compute_reference_filter(guide, source, radius, eps):
    def compute_box_mean(planes):
        radius_y, radius_x = (min(radius, length - 1) for length in planes.shape[2:])
        planes = functional.avg_pool2d(planes, (2 * radius_y + 1, 1), 1, (radius_y, 0), count_include_pad=False)
        return functional.avg_pool2d(planes, (1, 2 * radius_x + 1), 1, (0, radius_x), count_include_pad=False)

    guide, source = guide.double(), source.double()
    slope = (compute_box_mean(guide * source) - compute_box_mean(guide) * compute_box_mean(source)) / (
        compute_box_mean(guide**2) - compute_box_mean(guide) ** 2 + eps
    )
    return compute_box_mean(slope) * guide + compute_box_mean(
        compute_box_mean(source) - slope * compute_box_mean(guide)
    )


@pytest.mark.parametrize("layout", [FLOAT, HALF])
@pytest.mark.parametrize(
    ("shape", "radius", "eps"),
    [
        ((2, 3, 32, 32), 2, 0.02),
        ((1, 2, 128, 128), 32, 1e-8),
        ((1, 2, 37, 38), 1, 1e-4),
        ((1, 1, 5, 601), 7, 1e-3),
        ((1, 1, 9, 4), 2**31 - 1, 1e-8),
        ((1, 1, 1, 1), 0, 1e-8),
    ],
)
def test_guided_filter_matches_reference(run_kernel, layout, shape, radius, eps):
    guide, source = create_random_tensor(layout, *shape), create_random_tensor(layout, *shape, seed=1)
    assert_close(
        run_kernel("filter", layout, guide, source, radius, eps),
        compute_reference_filter(guide, source, radius, eps),
        layout,
    )


@pytest.mark.parametrize("layout", [FLOAT, HALF])
def test_guided_filter_blurs_with_constant_guide(run_kernel, layout):
    source = create_random_tensor(layout, 1, 1, 50, 41)
    guide = torch.full_like(source, 0.7)
    assert_close(
        run_kernel("filter", layout, guide, source, 5, 1e-8), compute_reference_filter(guide, source, 5, 1e-8), layout
    )


@pytest.mark.skipif(not REFERENCE_PATH.exists(), reason="needs the outputs of the FFWM authors' code")
def test_guided_filter_matches_upstream_outputs(run_kernel):
    with np.load(REFERENCE_PATH) as file:
        guide, source = (torch.tensor(file[name]).permute(2, 0, 1)[None] / 255 for name in ("input_rgb", "second_rgb"))
        expected = torch.tensor(file["guided128"]).double().flatten()
    torch.testing.assert_close(run_kernel("filter", FLOAT, guide, source, 32, 1e-8), expected, atol=1e-3, rtol=0)


def test_kernels_reject_invalid_arguments(run_kernel):
    planes = create_random_tensor(HALF, 1, 3, 4, 4)
    for call in (("sample", PACKED, planes, torch.zeros(1, 2, 4, 4), 4, 4, 0), ("filter", HALF, planes, planes, -1, 1)):
        with pytest.raises(AssertionError, match="rejected: (run|enqueue|format|settings)"):
            run_kernel(*call)


@require_programs("nvcc")
def test_nvcc_compiles_for_orin(tmp_path):
    subprocess.run(["nvcc", "-std=c++17", "-arch=sm_87", "-Werror=all-warnings", "-c", *SOURCES[:2]], cwd=tmp_path)
    assert all(b"sm_87" in (tmp_path / f"{source.stem}.o").read_bytes() for source in SOURCES[:2])
