// The first error names the cause, and no other follows.
// Flags: -std=c++17
// Error: posenc needs C++20
#include <posenc/posenc.hpp>

namespace pe = posenc;
