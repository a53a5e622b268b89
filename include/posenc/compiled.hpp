// The compiled library, for a build without CMake. Include this, and nothing else of posenc, in one
// file that is compiled with -O2. Define POSENC_COMPILED in the files that use posenc.
#pragma once

#include "posenc/platform/hide_macros.hpp"

// This part declares a loop that a later one defines.
#include "posenc/compiled/loops_of_decoding.hpp"

#include "posenc/compiled/backward.hpp"
#include "posenc/compiled/forward.hpp"
#include "posenc/compiled/loops_in_double.hpp"
#include "posenc/compiled/loops_in_float.hpp"
#include "posenc/compiled/loops_of_caches.hpp"
#include "posenc/compiled/tokens.hpp"

// The encodings of a config's layers call the reader, so neither is built without the other.
#if __has_include(<nlohmann/json.hpp>)
#include "posenc/compiled/configs.hpp"
#include "posenc/compiled/layers.hpp"
#endif

#include "posenc/platform/restore_macros.hpp"
