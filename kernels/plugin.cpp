// The kernels as TensorRT plugins. Each has two 4D inputs and one output, which has the first input's type and format.
#include <NvInferRuntime.h>

#include <cstring>
#include <new>
#include <vector>

#include "kernels.h"

using namespace nvinfer1;

namespace {

Extent get_extent(Dims const& dims) {
    return {static_cast<int>(dims.d[0]), static_cast<int>(dims.d[1]), static_cast<int>(dims.d[2]),
            static_cast<int>(dims.d[3])};
}

Layout get_layout(PluginTensorDesc const& tensor) {
    if (tensor.type == DataType::kFLOAT) return Layout::FloatPlanar;
    return tensor.format == TensorFormat::kHWC8 ? Layout::HalfPacked : Layout::HalfPlanar;
}

bool is_planar(PluginTensorDesc const& tensor) {
    return tensor.format == TensorFormat::kLINEAR &&
           (tensor.type == DataType::kFLOAT || tensor.type == DataType::kHALF);
}

bool have_same_format(PluginTensorDesc const& first, PluginTensorDesc const& second) {
    return first.type == second.type && first.format == second.format;
}

// Inputs: the N x C x H x W features and the N x 2 x h x w flow.
struct GridSample {
    static constexpr char const* NAME = "FrontalizeGridSample";
    int32_t mirror = 0;

    std::vector<PluginField> get_fields() { return {{"mirror", &mirror, PluginFieldType::kINT32, 1}}; }
    bool is_valid() const { return mirror == 0 || mirror == 1; }
    size_t get_workspace_size(Dims const&) const { return 0; }

    DimsExprs get_output_shape(DimsExprs const* inputs, IExprBuilder& builder) const {
        DimsExprs output = inputs[1];
        output.d[1] = builder.operation(DimensionOperation::kPROD, *inputs[0].d[1], *builder.constant(1 + mirror));
        return output;
    }

    bool supports_format(int32_t position, DynamicPluginTensorDesc const* tensors) const {
        PluginTensorDesc const& tensor = tensors[position].desc;
        if (position == 1) return tensor.type == DataType::kFLOAT && tensor.format == TensorFormat::kLINEAR;
        if (position == 2) return have_same_format(tensor, tensors[0].desc);
        bool const is_packable = tensor.type == DataType::kHALF && tensor.dims.d[1] % 8 == 0;
        return is_planar(tensor) || (tensor.format == TensorFormat::kHWC8 && is_packable);
    }

    cudaError_t enqueue(PluginTensorDesc const* descriptors, void const* const* inputs, void* output, void*,
                        cudaStream_t stream) const {
        Extent const features = get_extent(descriptors[0].dims), flow = get_extent(descriptors[1].dims);
        if (flow.batch != features.batch || flow.channels != 2) return cudaErrorInvalidValue;
        return frontalize_grid_sample(inputs[0], static_cast<float const*>(inputs[1]), output, features, flow.height,
                                      flow.width, get_layout(descriptors[0]), mirror, stream);
    }
};

// Inputs: the guide and the source, both N x C x H x W.
struct GuidedFilter {
    static constexpr char const* NAME = "FrontalizeGuidedFilter";
    int32_t radius = -1;
    float eps = 0.f;

    std::vector<PluginField> get_fields() {
        return {{"radius", &radius, PluginFieldType::kINT32, 1}, {"eps", &eps, PluginFieldType::kFLOAT32, 1}};
    }
    bool is_valid() const { return radius >= 0 && eps > 0.f; }
    size_t get_workspace_size(Dims const& max_dims) const {
        return frontalize_guided_filter_workspace(get_extent(max_dims));
    }
    DimsExprs get_output_shape(DimsExprs const* inputs, IExprBuilder&) const { return inputs[0]; }

    bool supports_format(int32_t position, DynamicPluginTensorDesc const* tensors) const {
        return is_planar(tensors[position].desc) && have_same_format(tensors[position].desc, tensors[0].desc);
    }

    cudaError_t enqueue(PluginTensorDesc const* descriptors, void const* const* inputs, void* output, void* workspace,
                        cudaStream_t stream) const {
        if (std::memcmp(descriptors[0].dims.d, descriptors[1].dims.d, 4 * sizeof(descriptors[0].dims.d[0])))
            return cudaErrorInvalidValue;
        return frontalize_guided_filter(inputs[0], inputs[1], output, workspace, get_extent(descriptors[0].dims),
                                        radius, eps, get_layout(descriptors[0]), stream);
    }
};

template <typename Operation, typename Interface>
class PluginIdentity : public Interface {
    char const* getPluginName() const noexcept override { return Operation::NAME; }
    char const* getPluginVersion() const noexcept override { return "1"; }
    char const* getPluginNamespace() const noexcept override { return ""; }
};

template <typename Operation>
class Plugin final : public IPluginV3,
                     public PluginIdentity<Operation, IPluginV3OneCore>,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
public:
    explicit Plugin(Operation const& operation) : operation_(operation) {}

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }
    IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(operation_); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
    PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &collection_; }
    int32_t getNbOutputs() const noexcept override { return 1; }

    int32_t getOutputDataTypes(DataType* outputs, int32_t, DataType const* inputs, int32_t) const noexcept override {
        outputs[0] = inputs[0];
        return 0;
    }
    int32_t getOutputShapes(DimsExprs const* inputs, int32_t count, DimsExprs const*, int32_t, DimsExprs* outputs,
                            int32_t, IExprBuilder& builder) noexcept override {
        if (count != 2 || inputs[0].nbDims != 4 || inputs[1].nbDims != 4) return 1;
        outputs[0] = operation_.get_output_shape(inputs, builder);
        return 0;
    }
    bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* tensors, int32_t,
                                   int32_t) noexcept override {
        return operation_.supports_format(position, tensors);
    }
    size_t getWorkspaceSize(DynamicPluginTensorDesc const* inputs, int32_t, DynamicPluginTensorDesc const*,
                            int32_t) const noexcept override {
        return operation_.get_workspace_size(inputs[0].max);
    }
    int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                            int32_t) noexcept override {
        return 0;
    }
    int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) noexcept override {
        return 0;
    }
    int32_t enqueue(PluginTensorDesc const* descriptors, PluginTensorDesc const*, void const* const* inputs,
                    void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
        return operation_.enqueue(descriptors, inputs, outputs[0], workspace, stream);
    }

private:
    Operation operation_;
    std::vector<PluginField> fields_ = operation_.get_fields();
    PluginFieldCollection collection_{static_cast<int32_t>(fields_.size()), fields_.data()};
};

template <typename Operation>
class Creator final : public PluginIdentity<Operation, IPluginCreatorV3One> {
public:
    PluginFieldCollection const* getFieldNames() noexcept override { return &collection_; }

    IPluginV3* createPlugin(char const*, PluginFieldCollection const* attributes, TensorRTPhase) noexcept override {
        Operation operation;
        for (PluginField const& expected : operation.get_fields()) {
            for (int32_t index = 0; attributes && index < attributes->nbFields; ++index) {
                PluginField const& field = attributes->fields[index];
                if (std::strcmp(field.name, expected.name)) continue;
                if (field.type != expected.type || field.length != 1 || !field.data) return nullptr;
                // Every field is four bytes.
                std::memcpy(const_cast<void*>(expected.data), field.data, 4);
            }
        }
        return operation.is_valid() ? new (std::nothrow) Plugin<Operation>(operation) : nullptr;
    }

private:
    Operation defaults_;
    std::vector<PluginField> fields_ = defaults_.get_fields();
    PluginFieldCollection collection_{static_cast<int32_t>(fields_.size()), fields_.data()};
};

}  // namespace

// The entry points of IPluginRegistry::loadLibrary. REGISTER_TENSORRT_PLUGIN must not be used as well.
extern "C" void setLoggerFinder(ILoggerFinder*) {}

extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count) {
    static Creator<GridSample> grid_sample;
    static Creator<GuidedFilter> guided_filter;
    static IPluginCreatorInterface* const creators[] = {&grid_sample, &guided_filter};
    count = 2;
    return creators;
}
