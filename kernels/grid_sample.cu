// One thread for each output pixel and group of channels, so that the taps are computed once per group.
#include <cuda_fp16.h>

#include "kernels.h"
#include "launch.cuh"

namespace {

constexpr int THREADS_PER_BLOCK = 128;
// In channels.
constexpr int PLANAR_GROUP_SIZE = 4;
constexpr int PACKED_GROUP_SIZE = 8;

struct alignas(16) PackedChannels {
    __half values[PACKED_GROUP_SIZE];
};

struct SampleParameters {
    int batch, channels, group_count, height, width, out_height, out_width;
    bool mirror;
};

// The four source pixels around a sample point. A pixel outside the image has index -1 and is never read.
struct Taps {
    int index[4];
    float weight[4];
};

__device__ Taps compute_taps(float const* flow, SampleParameters const& params, size_t image_index, int pixel) {
    size_t const plane_size = static_cast<size_t>(params.out_height) * params.out_width;
    float x = ((flow[2 * image_index * plane_size + pixel] + 1.f) * params.width - 1.f) * .5f;
    float y = ((flow[(2 * image_index + 1) * plane_size + pixel] + 1.f) * params.height - 1.f) * .5f;
    // NaN fails every comparison, so it is also moved to where all four taps are outside the image.
    if (!(x > -1.f && x < params.width && y > -1.f && y < params.height)) x = y = -2.f;
    float const left = floorf(x), top = floorf(y);
    Taps taps;
    for (int tap = 0; tap < 4; ++tap) {
        int const column = static_cast<int>(left) + tap % 2, row = static_cast<int>(top) + tap / 2;
        bool const is_inside = column >= 0 && column < params.width && row >= 0 && row < params.height;
        taps.index[tap] = is_inside ? row * params.width + column : -1;
        taps.weight[tap] = (tap % 2 ? x - left : 1.f - (x - left)) * (tap / 2 ? y - top : 1.f - (y - top));
    }
    return taps;
}

__device__ int mirror_pixel_index(int pixel, int width) { return pixel + width - 1 - 2 * (pixel % width); }

template <typename T>
__global__ void sample_planar(T const* __restrict__ features, float const* __restrict__ flow, T* __restrict__ output,
                              SampleParameters params) {
    int const pixel_count = params.out_height * params.out_width;
    unsigned const thread_index = blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
    int const pixel = thread_index % pixel_count;
    int const first_channel = thread_index / pixel_count % params.group_count * PLANAR_GROUP_SIZE;
    size_t const image_index = thread_index / pixel_count / params.group_count;
    if (image_index >= static_cast<size_t>(params.batch)) return;
    Taps const taps = compute_taps(flow, params, image_index, pixel);
    int const mirrored_pixel = mirror_pixel_index(pixel, params.out_width);
    for (int channel = first_channel; channel < first_channel + PLANAR_GROUP_SIZE && channel < params.channels;
         ++channel) {
        T const* plane = features + (image_index * params.channels + channel) * params.height * params.width;
        float sum = 0.f;
        for (int tap = 0; tap < 4; ++tap)
            if (taps.index[tap] >= 0) sum += taps.weight[tap] * static_cast<float>(plane[taps.index[tap]]);
        T* output_plane = output + (image_index * params.channels * (1 + params.mirror) + channel) * pixel_count;
        output_plane[pixel] = static_cast<T>(sum);
        if (params.mirror)
            output_plane[static_cast<size_t>(params.channels) * pixel_count + mirrored_pixel] = static_cast<T>(sum);
    }
}

__global__ void sample_packed(PackedChannels const* __restrict__ features, float const* __restrict__ flow,
                              PackedChannels* __restrict__ output, SampleParameters params) {
    int const pixel_count = params.out_height * params.out_width;
    unsigned const thread_index = blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
    int const group = thread_index % params.group_count;
    int const pixel = thread_index / params.group_count % pixel_count;
    size_t const image_index = thread_index / params.group_count / pixel_count;
    if (image_index >= static_cast<size_t>(params.batch)) return;
    Taps const taps = compute_taps(flow, params, image_index, pixel);
    float sums[PACKED_GROUP_SIZE] = {};
    for (int tap = 0; tap < 4; ++tap) {
        if (taps.index[tap] < 0) continue;
        PackedChannels const texel =
            features[(image_index * params.height * params.width + taps.index[tap]) * params.group_count + group];
        for (int lane = 0; lane < PACKED_GROUP_SIZE; ++lane)
            sums[lane] += taps.weight[tap] * static_cast<float>(texel.values[lane]);
    }
    PackedChannels result;
    for (int lane = 0; lane < PACKED_GROUP_SIZE; ++lane) result.values[lane] = static_cast<__half>(sums[lane]);
    int const output_group_count = params.group_count * (1 + params.mirror);
    output[(image_index * pixel_count + pixel) * output_group_count + group] = result;
    if (params.mirror)
        output[(image_index * pixel_count + mirror_pixel_index(pixel, params.out_width)) * output_group_count +
               params.group_count + group] = result;
}

template <typename T>
cudaError_t launch_sampler(void (*kernel)(T const*, float const*, T*, SampleParameters), void const* features,
                           float const* flow, void* output, SampleParameters params, cudaStream_t stream) {
    size_t const thread_count =
        static_cast<size_t>(params.batch) * params.group_count * params.out_height * params.out_width;
    if (thread_count > 0x7fffffff) return cudaErrorInvalidValue;
    return launch_kernel(kernel, (thread_count + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK, THREADS_PER_BLOCK, stream,
                         static_cast<T const*>(features), flow, static_cast<T*>(output), params);
}

}  // namespace

cudaError_t frontalize_grid_sample(void const* features, float const* flow, void* output, Extent extent, int out_height,
                                   int out_width, Layout layout, bool mirror, cudaStream_t stream) {
    int const group_size = layout == Layout::HalfPacked ? PACKED_GROUP_SIZE : PLANAR_GROUP_SIZE;
    SampleParameters const params{extent.batch,  extent.channels, (extent.channels + group_size - 1) / group_size,
                                  extent.height, extent.width,    out_height,
                                  out_width,     mirror};
    if (layout == Layout::FloatPlanar)
        return launch_sampler(sample_planar<float>, features, flow, output, params, stream);
    if (layout == Layout::HalfPlanar)
        return launch_sampler(sample_planar<__half>, features, flow, output, params, stream);
    if (extent.channels % PACKED_GROUP_SIZE) return cudaErrorInvalidValue;
    return launch_sampler(sample_packed, features, flow, output, params, stream);
}
