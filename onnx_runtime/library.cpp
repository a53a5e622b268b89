// The library's entry point, which declares the operator to ONNX Runtime.
#include <mutex>

#include "onnx_runtime/attention.hpp"

namespace posenc::onnx_runtime {
namespace {

/// ONNX Runtime checks the types and the number of a node's inputs against this.
struct Schema : Ort::CustomOpBase<Schema, Attention, /*WithStatus=*/true> {
  static const char* GetName() { return "Attention"; }
  static std::size_t GetInputTypeCount() { return input::count; }
  static std::size_t GetOutputTypeCount() { return 1; }

  static ONNXTensorElementDataType GetInputType(std::size_t index) {
    return index == input::padding     ? ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL
           : index == input::positions ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64
                                       : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }

  static OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(std::size_t index) {
    return index <= input::v ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  }

  static ONNXTensorElementDataType GetOutputType(std::size_t /*index*/) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }

  static OrtStatus* CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* node,
                                   void** kernel) {
    return status_of([&] { *kernel = new Attention(Ort::ConstKernelInfo(node)); });
  }
};

/// Sessions only borrow the domain, so it lives as long as the library.
OrtCustomOpDomain* domain() {
  static const Schema schema;
  static const Ort::CustomOpDomain shared = [] {
    Ort::CustomOpDomain made("ai.posenc");
    made.Add(&schema);
    return made;
  }();
  return shared;
}

}  // namespace
}  // namespace posenc::onnx_runtime

#ifdef _WIN32
#define POSENC_ENTRY_POINT extern "C" __declspec(dllexport)
#else
#define POSENC_ENTRY_POINT extern "C" __attribute__((visibility("default")))
#endif

POSENC_ENTRY_POINT OrtStatus* ORT_API_CALL RegisterCustomOps(OrtSessionOptions* options,
                                                             const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (!api) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, "posenc: this ONNX Runtime is older than the headers that built the library");
  }
  static std::once_flag once;  // Another session may be running, and reading that pointer.
  std::call_once(once, [api] { Ort::InitApi(api); });
  return posenc::onnx_runtime::status_of(
      [&] { Ort::ThrowOnError(api->AddCustomOpDomain(options, posenc::onnx_runtime::domain())); });
}
