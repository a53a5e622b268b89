// Refusals are exceptions until they reach ONNX Runtime, which takes a status.
#pragma once

// ONNX Runtime passes its functions to the library's entry point.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <posenc/posenc.h>

#include <exception>
#include <sstream>

namespace posenc::onnx_runtime {

template <class... Parts>
void require(bool is_right, const Parts&... message) {
  if (is_right) return;
  std::ostringstream text;
  text << "posenc: ";
  (text << ... << message);
  throw Ort::Exception(text.str(), ORT_INVALID_ARGUMENT);
}

inline void require_ok(posenc_status status) {
  if (status.code == POSENC_OK) return;
  throw Ort::Exception(status.message,
                       status.code == POSENC_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL);
}

template <class Body>
OrtStatus* status_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace posenc::onnx_runtime
