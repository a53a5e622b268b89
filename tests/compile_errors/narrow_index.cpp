// Sizes and positions need 64 bits.
// Flags: -DEIGEN_DEFAULT_DENSE_INDEX_TYPE=int
// Error: posenc needs EIGEN_DEFAULT_DENSE_INDEX_TYPE
#include <posenc/posenc.hpp>
