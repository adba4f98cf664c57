"""Time the CUDA kernels against PyTorch at the model's shapes. Needs a GPU and nvcc.

python -m benchmarks.kernels
"""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ffwm.ops.guided_filter import create_box_filter_matrix, filter_with_box_matrices

KERNEL_DIRECTORY = Path(__file__).parent.parent / "kernels"
FLOAT_PLANAR, HALF_PLANAR, HALF_PACKED = range(3)
CALLS_PER_GRAPH = 20
REPLAY_COUNT = 50


class Extent(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("batch", "channels", "height", "width")]


def get_pointers(*tensors: Tensor) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]


def get_stream_handle() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def measure_microseconds(call: Callable[[], Tensor]) -> float:
    """Time one `call` by replaying a CUDA graph, which excludes Python's overhead."""
    graph = torch.cuda.CUDAGraph()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()
    graph.replay()
    start.record()
    for _ in range(REPLAY_COUNT):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / (CALLS_PER_GRAPH * REPLAY_COUNT)


def compare_with_pytorch(
    name: str, run_kernel: Callable[[], Tensor], run_pytorch: Callable[[], Tensor], *transferred_tensors: Tensor
) -> None:
    torch.testing.assert_close(run_kernel().float(), run_pytorch().float(), atol=0.05, rtol=0)
    kernel_time = measure_microseconds(run_kernel)
    pytorch_time = measure_microseconds(run_pytorch)
    bandwidth = sum(tensor.nbytes for tensor in transferred_tensors) / kernel_time / 1000
    print(f"{name:44}{kernel_time:8.1f} us {pytorch_time / kernel_time:6.1f}x PyTorch {bandwidth:7.1f} GB/s")


def time_warp(library: ctypes.CDLL, shape: tuple[int, int, int, int], layout: int) -> None:
    batch, channels, height, width = shape
    dtype = torch.float if layout == FLOAT_PLANAR else torch.half
    memory_format = torch.channels_last if layout == HALF_PACKED else torch.contiguous_format
    features = torch.rand(shape, dtype=dtype).contiguous(memory_format=memory_format)
    output = torch.empty(batch, 2 * channels, height, width, dtype=dtype, memory_format=memory_format)
    affine_matrix = torch.tensor([[0.6, 0.1, 0.1], [0, 1, 0]]).expand(batch, 2, 3)
    grid = functional.affine_grid(affine_matrix, list(shape), align_corners=False)
    flow = grid.permute(0, 3, 1, 2).contiguous()
    grid = grid.to(dtype)

    def run_kernel() -> Tensor:
        settings = (Extent(*shape), height, width, layout, ctypes.c_bool(True), get_stream_handle())
        library.frontalize_grid_sample(*get_pointers(features, flow, output), *settings)
        return output

    def run_pytorch() -> Tensor:
        warped = functional.grid_sample(features, grid, align_corners=False)
        return torch.cat([warped, warped.flip(3)], 1)

    compare_with_pytorch(
        f"warp {shape} {('fp32', 'fp16', 'fp16 packed')[layout]}", run_kernel, run_pytorch, features, flow, output
    )


def time_filter(library: ctypes.CDLL, shape: tuple[int, int, int, int], radius: int) -> None:
    guide, source, output = torch.rand(3, *shape)
    library.frontalize_guided_filter_workspace.restype = ctypes.c_size_t
    workspace = torch.empty(library.frontalize_guided_filter_workspace(Extent(*shape)), dtype=torch.uint8)
    windows = create_box_filter_matrix(shape[3], radius)

    def run_kernel() -> Tensor:
        settings = (Extent(*shape), radius, ctypes.c_float(0.02), FLOAT_PLANAR, get_stream_handle())
        library.frontalize_guided_filter(*get_pointers(guide, source, output, workspace), *settings)
        return output

    def run_pytorch() -> Tensor:
        return filter_with_box_matrices(guide, source, windows, windows, 0.02)

    compare_with_pytorch(f"guided filter {shape} radius {radius}", run_kernel, run_pytorch, guide, source, output)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    torch.set_default_device("cuda")
    with tempfile.TemporaryDirectory() as directory:
        options = ["-std=c++17", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-o", f"{directory}/kernels.so"]
        subprocess.run(["nvcc", *options, *KERNEL_DIRECTORY.glob("*.cu")], check=True)
        library = ctypes.CDLL(f"{directory}/kernels.so")
    print(torch.cuda.get_device_name())
    for batch in (1, 12):
        time_warp(library, (batch, 3, 128, 128), FLOAT_PLANAR)
        for layout in (FLOAT_PLANAR, HALF_PLANAR, HALF_PACKED):
            time_warp(library, (batch, 16, 32, 32), layout)
            time_warp(library, (batch, 32, 16, 16), layout)
        time_filter(library, (batch, 3, 32, 32), 2)
        time_filter(library, (batch, 3, 128, 128), 32)


if __name__ == "__main__":
    main()
