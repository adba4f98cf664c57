// One launch, with a block for each plane. Box means are running sums, whose cost does not depend on the radius.
#include <cuda_fp16.h>

#include "kernels.h"
#include "launch.cuh"

namespace {

constexpr int THREADS_PER_BLOCK = 512;
// Four moment maps and four scratch maps.
constexpr int MAP_COUNT = 8;
// The maps of a plane of up to about 37 x 37 pixels fit in shared memory.
constexpr int SHARED_FLOAT_COUNT = 11 * 1024;

// In floats. An odd pitch avoids bank conflicts between the threads that scan rows.
__host__ __device__ size_t get_map_size(int height, int width) { return static_cast<size_t>(height) * (width | 1); }

// Compute the mean of the window around each element of a row or column.
__device__ void compute_window_means(float const* __restrict__ input, float* __restrict__ output, int length,
                                     int stride, int radius) {
    radius = radius < length ? radius : length - 1;
    float sum = 0.f;
    for (int i = 0; i < radius; ++i) sum += input[i * stride];
#pragma unroll 4
    for (int i = 0; i < length; ++i) {
        int const last = i + radius < length ? i + radius : length - 1;
        int const first = i > radius ? i - radius : 0;
        sum += (i + radius < length ? input[last * stride] : 0.f) - (i > radius ? input[(first - 1) * stride] : 0.f);
        output[i * stride] = sum / (last - first + 1);
    }
}

// Replace each of `map_count` maps by its box mean.
__device__ void apply_box_filter(float* maps, float* scratch, int map_count, int height, int width, int radius) {
    int const pitch = width | 1;
    __syncthreads();
    for (int line = threadIdx.x; line < map_count * width; line += THREADS_PER_BLOCK) {
        size_t const start = line / width * get_map_size(height, width) + line % width;
        compute_window_means(maps + start, scratch + start, height, pitch, radius);
    }
    __syncthreads();
    for (int line = threadIdx.x; line < map_count * height; line += THREADS_PER_BLOCK) {
        size_t const start = static_cast<size_t>(line) * pitch;
        compute_window_means(scratch + start, maps + start, width, 1, radius);
    }
    __syncthreads();
}

template <typename T>
__global__ void __launch_bounds__(THREADS_PER_BLOCK)
    filter_planes(T const* guide, T const* source, T* output, float* workspace, int height, int width, int radius,
                  float eps) {
    __shared__ float shared[SHARED_FLOAT_COUNT];
    size_t const map_size = get_map_size(height, width);
    size_t const start = static_cast<size_t>(blockIdx.x) * height * width;
    float* const maps =
        MAP_COUNT * map_size <= SHARED_FLOAT_COUNT ? shared : workspace + blockIdx.x * MAP_COUNT * map_size;
    float* const scratch = maps + MAP_COUNT / 2 * map_size;
    guide += start;
    source += start;
    output += start;
    auto const get_map_address = [&](int pixel) { return maps + pixel / width * (width | 1) + pixel % width; };

    // Subtracting one of its own values gives a constant plane a variance of exactly zero.
    int const center_index = height / 2 * width + width / 2;
    float const guide_offset = static_cast<float>(guide[center_index]);
    float const source_offset = static_cast<float>(source[center_index]);
    for (int pixel = threadIdx.x; pixel < height * width; pixel += THREADS_PER_BLOCK) {
        float const guide_value = static_cast<float>(guide[pixel]) - guide_offset;
        float const source_value = static_cast<float>(source[pixel]) - source_offset;
        float* const moments = get_map_address(pixel);
        moments[0] = guide_value;
        moments[map_size] = source_value;
        moments[2 * map_size] = guide_value * guide_value;
        moments[3 * map_size] = guide_value * source_value;
    }
    apply_box_filter(maps, scratch, 4, height, width, radius);
    for (int pixel = threadIdx.x; pixel < height * width; pixel += THREADS_PER_BLOCK) {
        float* const moments = get_map_address(pixel);
        float const guide_value = moments[0];
        float const source_value = moments[map_size];
        float const slope = (moments[3 * map_size] - guide_value * source_value) /
                            (fmaxf(moments[2 * map_size] - guide_value * guide_value, 0.f) + eps);
        moments[0] = slope;
        moments[map_size] = source_value - slope * guide_value;
    }
    apply_box_filter(maps, scratch, 2, height, width, radius);
    for (int pixel = threadIdx.x; pixel < height * width; pixel += THREADS_PER_BLOCK) {
        float const* const moments = get_map_address(pixel);
        output[pixel] = static_cast<T>(moments[0] * (static_cast<float>(guide[pixel]) - guide_offset) +
                                       moments[map_size] + source_offset);
    }
}

template <typename T>
cudaError_t launch_filter(void const* guide, void const* source, void* output, void* workspace, Extent extent,
                          int radius, float eps, cudaStream_t stream) {
    size_t const plane_count = extent.height && extent.width ? static_cast<size_t>(extent.batch) * extent.channels : 0;
    return launch_kernel(filter_planes<T>, plane_count, THREADS_PER_BLOCK, stream, static_cast<T const*>(guide),
                         static_cast<T const*>(source), static_cast<T*>(output), static_cast<float*>(workspace),
                         extent.height, extent.width, radius, eps);
}

}  // namespace

size_t frontalize_guided_filter_workspace(Extent extent) {
    size_t const float_count = MAP_COUNT * get_map_size(extent.height, extent.width);
    return float_count <= SHARED_FLOAT_COUNT ? 0 : float_count * extent.batch * extent.channels * sizeof(float);
}

cudaError_t frontalize_guided_filter(void const* guide, void const* source, void* output, void* workspace,
                                     Extent extent, int radius, float eps, Layout layout, cudaStream_t stream) {
    if (layout == Layout::HalfPacked || radius < 0 || !(eps > 0.f)) return cudaErrorInvalidValue;
    auto const launch_typed = layout == Layout::FloatPlanar ? launch_filter<float> : launch_filter<__half>;
    return launch_typed(guide, source, output, workspace, extent, radius, eps, stream);
}
