// Runs one kernel on two arrays from standard input, in buffers of the exact size, and writes the result.
//   driver sample LAYOUT N C H W OUT_HEIGHT OUT_WIDTH MIRROR
//   driver filter LAYOUT N C H W RADIUS EPS
// Built with -DPLUGIN, it goes through TensorRT's interface: create, serialize, create again, clone, enqueue.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#include "kernels.h"

namespace {

void check_condition(bool condition, char const* step_name) {
    if (!condition) std::fprintf(stderr, "rejected: %s\n", step_name), std::_Exit(3);
}

struct Buffer {
    void* data = nullptr;
    size_t bytes;
    explicit Buffer(size_t size) : bytes(size) {
        check_condition(!size || cudaMallocManaged(&data, size) == cudaSuccess, "allocation");
    }
    ~Buffer() { cudaFree(data); }
};

struct KernelCall {
    bool is_grid_sample;
    Layout layout;
    Extent first, second;
    int mirror_or_radius;
    float eps;
};

size_t count_elements(Extent extent) {
    return static_cast<size_t>(extent.batch) * extent.channels * extent.height * extent.width;
}

}  // namespace

#ifdef PLUGIN
#include <NvInferRuntime.h>
using namespace nvinfer1;
extern "C" IPluginCreatorInterface* const* getCreators(int32_t&);

static void run_kernel(KernelCall const& call, void* first, void* second, void* output) {
    int32_t creator_count;
    auto* creator = static_cast<IPluginCreatorV3One*>(getCreators(creator_count)[call.is_grid_sample ? 0 : 1]);
    PluginField const fields[] = {
        {call.is_grid_sample ? "mirror" : "radius", &call.mirror_or_radius, PluginFieldType::kINT32, 1},
        {"eps", &call.eps, PluginFieldType::kFLOAT32, 1}};
    PluginFieldCollection const attributes{call.is_grid_sample ? 1 : 2, fields};
    std::unique_ptr<IPluginV3> build_plugin(creator->createPlugin("node", &attributes, TensorRTPhase::kBUILD));
    check_condition(bool(build_plugin), "settings");
    auto const get_runtime = [](auto& plugin) {
        return static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
    };

    DynamicPluginTensorDesc tensors[3]{};
    for (int index = 0; index < 3; ++index) {
        Extent const extent = index ? call.second : call.first;
        bool const is_flow = call.is_grid_sample && index == 1;
        tensors[index].max = tensors[index].desc.dims =
            Dims{4, {extent.batch, extent.channels, extent.height, extent.width}};
        tensors[index].desc.type = is_flow || call.layout == Layout::FloatPlanar ? DataType::kFLOAT : DataType::kHALF;
        tensors[index].desc.format =
            !is_flow && call.layout == Layout::HalfPacked ? TensorFormat::kHWC8 : TensorFormat::kLINEAR;
    }
    auto* build = static_cast<IPluginV3OneBuild*>(build_plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
    for (int index = 0; index < 3; ++index)
        check_condition(build->supportsFormatCombination(index, tensors, 2, 1), "format");
    Buffer workspace(build->getWorkspaceSize(tensors, 2, tensors + 2, 1));

    std::unique_ptr<IPluginV3> deserialized_plugin(
        creator->createPlugin("node", get_runtime(build_plugin)->getFieldsToSerialize(), TensorRTPhase::kRUNTIME));
    std::unique_ptr<IPluginV3> attached_plugin(get_runtime(deserialized_plugin)->attachToContext(nullptr));
    build_plugin.reset(), deserialized_plugin.reset();
    PluginTensorDesc const descriptors[] = {tensors[0].desc, tensors[1].desc};
    void const* const inputs[] = {first, second};
    check_condition(
        !get_runtime(attached_plugin)->enqueue(descriptors, &tensors[2].desc, inputs, &output, workspace.data, nullptr),
        "enqueue");
    check_condition(cudaDeviceSynchronize() == cudaSuccess, "run");
}
#else
static void run_kernel(KernelCall const& call, void* first, void* second, void* output) {
    Buffer workspace(call.is_grid_sample ? 0 : frontalize_guided_filter_workspace(call.first));
    cudaError_t const status =
        call.is_grid_sample
            ? frontalize_grid_sample(first, static_cast<float*>(second), output, call.first, call.second.height,
                                     call.second.width, call.layout, call.mirror_or_radius, nullptr)
            : frontalize_guided_filter(first, second, output, workspace.data, call.first, call.mirror_or_radius,
                                       call.eps, call.layout, nullptr);
    check_condition(status == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess, "run");
}
#endif

int main(int, char** argv) {
    auto const parse_integer = [&](int index) { return std::atoi(argv[index]); };
    Extent const first{parse_integer(3), parse_integer(4), parse_integer(5), parse_integer(6)};
    bool const is_grid_sample = std::string(argv[1]) == "sample";
    KernelCall const call = is_grid_sample ? KernelCall{true,
                                                        Layout(parse_integer(2)),
                                                        first,
                                                        {first.batch, 2, parse_integer(7), parse_integer(8)},
                                                        parse_integer(9),
                                                        0}
                                           : KernelCall{false, Layout(parse_integer(2)), first,
                                                        first, parse_integer(7),         std::stof(argv[8])};
    size_t const item_size = call.layout == Layout::FloatPlanar ? 4 : 2;
    Extent const output_extent{first.batch, first.channels * (is_grid_sample ? 1 + call.mirror_or_radius : 1),
                               call.second.height, call.second.width};
    Buffer first_buffer(count_elements(first) * item_size),
        second_buffer(count_elements(call.second) * (is_grid_sample ? 4 : item_size)),
        output(count_elements(output_extent) * item_size);
    for (Buffer* input : {&first_buffer, &second_buffer})
        check_condition(std::fread(input->data, 1, input->bytes, stdin) == input->bytes, "input");
    run_kernel(call, first_buffer.data, second_buffer.data, output.data);
    std::fwrite(output.data, 1, output.bytes, stdout);
}
