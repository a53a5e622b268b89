// A slip in a family's row must not become a setting that is never read.
// Error: sliding_windw
#include <posenc/impl/hf/families/rotary.hpp>

namespace posenc::hf::detail::rows {
constexpr Entry mine = fixed(sliding_windw, 4096);
}
