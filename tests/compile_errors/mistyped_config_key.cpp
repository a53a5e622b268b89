// A slip in a family's row must not become a setting that is never read.
// Error: sliding_windw
#include <posenc/hf/families/rotary.hpp>

namespace posenc::hf::detail::rows {
inline constexpr Entries mine = {like(llama), {sliding_windw, 4096}};
}
