// Masks and angles rely on IEEE arithmetic.
// Flags: -ffast-math
// Error: posenc needs IEEE arithmetic
#include <posenc/posenc.hpp>
