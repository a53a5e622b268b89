// What every function of the C interface does at its edge: it turns exceptions into a status, and
// trusts no pointer or struct before it has looked.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>
#include <span>

#include "posenc/posenc.h"
#include "posenc/posenc.hpp"

#ifndef __cpp_exceptions
#error "posenc's C library catches its refusals, so it must itself be compiled with exceptions"
#endif

struct posenc_encoding {
  posenc::AnyEncoding<float> held;
};

namespace posenc::c {

/// It allocates nothing, as memory may be what ran out.
inline posenc_status failure(std::int32_t code, const char* call, const char* cause) {
  thread_local char message[2048];
  std::snprintf(message, sizeof message, "%s: %s", call, cause);
  return {code, message};
}

template <class Body>
posenc_status guarded(const char* call, const Body& body) noexcept {
  try {
    body();
    return {POSENC_OK, ""};
  } catch (const PoolFull& error) {
    return failure(POSENC_POOL_FULL, call, error.what());
  } catch (const Error& error) {
    return failure(POSENC_INVALID, call, error.what());
  } catch (const std::bad_alloc&) {
    return failure(POSENC_NO_MEMORY, call, "memory ran out");
  } catch (const std::exception& error) {
    return failure(POSENC_FAILED, call, error.what());
  } catch (...) {
    return failure(POSENC_FAILED, call, "something threw an unknown exception");
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is null");
  return *pointer;
}

template <class T>
std::span<const T> required(const T* items, std::size_t count, const char* name) {
  require(items != nullptr || count == 0, name, " is null, but its count is ", count);
  require(count <= detail::max_elements, "the count of ", name, " is ", count);
  return {items, count};
}

/// No version of a struct will be larger.
inline constexpr std::size_t most_struct_bytes = 4096;

/// The `size` that a struct of any version starts with.
inline std::size_t size_of(const void* given, const char* name) {
  require(given != nullptr, name, " is null");
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  require(size >= sizeof size && size % sizeof size == 0 && size <= most_struct_bytes,
          "the size of ", name, " is ", size, "; set it to the struct's sizeof");
  return size;
}

/// The fields that an older program lacks are zero. A newer one's must be, as they would be
/// ignored.
template <class Struct>
Struct current(const Struct* given, const char* name) {
  const std::size_t size = size_of(given, name), known = std::min(size, sizeof(Struct));
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  require(std::all_of(bytes + known, bytes + size, [](unsigned char byte) { return byte == 0; }),
          name, " sets a field that this version of posenc lacks");
  Struct copy{};
  std::memcpy(&copy, given, known);
  return copy;
}

inline const detail::Hooks<float>& hooks_of(const posenc_encoding* encoding) {
  return detail::hooks_of<float>(required(encoding, "the encoding").held);
}

}  // namespace posenc::c
