// Refuses a call that runs one stage on one tensor, before anything is written.
#pragma once

#include "posenc/attention/passes.hpp"
#include "posenc/impl/simd/tier.hpp"

namespace posenc::detail {

template <class S>
void validate_tokens(const TokenCall& call, const Hooks<S>& hooks) {
  require_known_cap();
  const Shape& shape = call.x.shape();
  const Index axes = call.positions.layout.axes;
  call.positions.require_fit(call.name, "positions", shape.batch, shape.tokens);
  require(call.first_head.value_or(0) >= 0, call.name, ": first_head must not be negative");
  CallSummary summary{.name = call.name,
                      .stages = call.stage,
                      .dim = shape.dim,
                      .value_dim = shape.dim,
                      .axes = axes,
                      .sequences = shape.batch,
                      .stores_raw_keys = call.stores_raw_keys};
  const bool keys = has_any(call.stage, Stage::keys | Stage::key_shift);
  (keys ? summary.kv_heads : summary.query_heads) = HeadSlice{shape.heads, call.first_head};
  for (Index batch = 0; batch < shape.batch; ++batch)
    summary.positions.add(call.name, call.positions.run(batch), shape.tokens, axes);
  summary.fraction = summary.positions.fraction();
  if (call.stage == Stage::key_shift) summary.positions = {};  // They are distances to move by.
  hooks.check(Call(summary));
}

}  // namespace posenc::detail
