// Positions borrow their ids, so a temporary would dangle.
// Error: deleted function
#include <posenc/core/positions.hpp>
#include <vector>

const auto positions = posenc::Positions::ids(std::vector<posenc::Position>{0, 1, 2});
