// The leaf loops, written against Vec. for_each_tier.hpp includes them inside the namespace of each
// instruction set, so the files in this folder have no include guards and include nothing else.
// leaves.hpp says what each loop does.

// clang-format off
#include "posenc/detail/simd/loops/functions.hpp"
#include "posenc/detail/simd/loops/rows.hpp"
#include "posenc/detail/simd/loops/product.hpp"
#include "posenc/detail/simd/loops/softmax.hpp"
#include "posenc/detail/simd/loops/masks.hpp"
#include "posenc/detail/simd/loops/slots.hpp"
#include "posenc/detail/simd/loops/biases.hpp"
#include "posenc/detail/simd/loops/int8.hpp"
#include "posenc/detail/simd/loops/integers.hpp"
#include "posenc/detail/simd/loops/streams.hpp"
#include "posenc/detail/simd/loops/strips.hpp"
#include "posenc/detail/simd/loops/decoding.hpp"
#include "posenc/detail/simd/loops/waves.hpp"
// clang-format on
