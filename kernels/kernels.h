// The CUDA kernels. Their definitions in PyTorch are in ffwm/ops. No call allocates or synchronizes, so each can be
// captured in a CUDA graph. All pointers are to device memory.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

enum class Layout : int {
    FloatPlanar,  // float32, N x C x H x W
    HalfPlanar,   // float16, N x C x H x W
    HalfPacked,   // float16, N x H x W x C with C a multiple of 8: TensorRT's HWC8
};

struct Extent {
    int batch, channels, height, width;
};

extern "C" {

// Sample `features` bilinearly at a float32 N x 2 x out_height x out_width `flow` (align_corners=False, zeros outside).
// With `mirror`, `output` has twice the channels: the warped features, then their mirror image.
cudaError_t frontalize_grid_sample(void const* features, float const* flow, void* output, Extent extent, int out_height,
                                   int out_width, Layout layout, bool mirror, cudaStream_t stream);

// Return the guided filter's workspace size in bytes. It is monotonic in each field of `extent`.
size_t frontalize_guided_filter_workspace(Extent extent);

// Filter each plane of `source` by the same plane of `guide`, with windows clipped at the border. Planar layouts only.
cudaError_t frontalize_guided_filter(void const* guide, void const* source, void* output, void* workspace,
                                     Extent extent, int radius, float eps, Layout layout, cudaStream_t stream);
}
