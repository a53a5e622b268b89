// Stops a build under an older standard at once, as a thousand errors would hide the cause.
#pragma once

#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) <= 201703L
// Unlike #error, a missing file ends the compilation.
#include "posenc needs C++20: compile with -std=c++20"
#endif
