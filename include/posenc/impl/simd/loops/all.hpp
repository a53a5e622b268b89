// The leaf loops, written against Vec. for_each_tier.hpp includes them inside the namespace of each
// instruction set, so the files in this folder have no include guards and include nothing else.
// leaves.hpp says what each loop does.

// clang-format off
#include "posenc/impl/simd/loops/functions.hpp"
#include "posenc/impl/simd/loops/rows.hpp"
#include "posenc/impl/simd/loops/product.hpp"
#include "posenc/impl/simd/loops/softmax.hpp"
#include "posenc/impl/simd/loops/masks.hpp"
#include "posenc/impl/simd/loops/slots.hpp"
#include "posenc/impl/simd/loops/biases.hpp"
#include "posenc/impl/simd/loops/polylines.hpp"
#include "posenc/impl/simd/loops/counts.hpp"
#include "posenc/impl/simd/loops/int8.hpp"
#include "posenc/impl/simd/loops/int16.hpp"
#include "posenc/impl/simd/loops/slot_streams.hpp"
#include "posenc/impl/simd/loops/block_steps.hpp"
#include "posenc/impl/simd/loops/block_loop.hpp"
#include "posenc/impl/simd/loops/block_product.hpp"
#include "posenc/impl/simd/loops/block_keys.hpp"
#include "posenc/impl/simd/loops/block_values.hpp"
#include "posenc/impl/simd/loops/blocks.hpp"
#include "posenc/impl/simd/loops/streams.hpp"
#include "posenc/impl/simd/loops/strips.hpp"
#include "posenc/impl/simd/loops/decoding.hpp"
#include "posenc/impl/simd/loops/waves.hpp"
// clang-format on
