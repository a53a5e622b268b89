// The version of these headers. CMake reads it from here.
//
//   #if POSENC_VERSION >= 20000
#pragma once

#define POSENC_VERSION_MAJOR 2
#define POSENC_VERSION_MINOR 0
#define POSENC_VERSION_PATCH 0

/// 10203 for 1.2.3.
#define POSENC_VERSION \
  (POSENC_VERSION_MAJOR * 10000 + POSENC_VERSION_MINOR * 100 + POSENC_VERSION_PATCH)
