// A table that no hook can read would silently get a zero gradient.
// Error: tables get gradients through
#include <posenc/policy/any_encoding.hpp>

namespace pe = posenc;

struct Unread {
  static constexpr pe::Stage stages = pe::Stage::tables | pe::Stage::backward;
  pe::TableList<float> tables();
};

const pe::AnyEncoding<float> encoding = Unread{};
