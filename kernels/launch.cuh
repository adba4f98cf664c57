#pragma once

#include <cuda_runtime.h>

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), size_t block_count, unsigned threads_per_block,
                          cudaStream_t stream, Arguments... arguments) {
    if (block_count == 0) return cudaSuccess;
    if (block_count > 0x7fffffff) return cudaErrorInvalidValue;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(block_count));
    config.blockDim = dim3(threads_per_block);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}
