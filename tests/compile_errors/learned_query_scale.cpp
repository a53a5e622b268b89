// A table that only a query transform reads would silently get a zero gradient.
// Error: tables get gradients through
#include <posenc/policy/any_encoding.hpp>

namespace pe = posenc;

struct LearnedScale {
  static constexpr pe::Stage stages = pe::Stage::queries | pe::Stage::tables | pe::Stage::backward;
  void encode_queries(pe::TokenTile<float>&) const;
  void encode_queries_backward(pe::TokenTile<float>&) const;
  pe::TableList<float> tables();
};

const pe::AnyEncoding<float> encoding = LearnedScale{};
