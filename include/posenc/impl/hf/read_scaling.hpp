// From a RoPE block to a scaling. Values are checked here, where their keys can be named.
#pragma once

#include <cmath>
#include <string>

#include "posenc/encodings/scalings.hpp"
#include "posenc/impl/hf/rope_block.hpp"
#include "posenc/impl/hf/stack.hpp"

namespace posenc::hf::detail {

template <class Kind>
void use_scaling(RopeRule& rule, const char* name, const Kind& scaling) {
  rule.scaling = [scaling]([[maybe_unused]] Position tokens) -> Scaling {
    Kind told = scaling;
    if constexpr (requires { told.tokens; }) told.tokens = tokens;
    return told;
  };
  rule.depends_on_length = requires { scaling.tokens; };
  rule.notes += words(", ", name, " x", scaling.factor);
  if constexpr (requires { scaling.trained_length; }) {
    rule.notes += words(" from ", scaling.trained_length);
  }
}

inline scaling::Yarn read_yarn(const RopeBlock& block) {
  const scaling::Yarn yarn{
      .factor = block["factor"].is_null() ? block.implied_factor() : block.factor(),
      .trained_length = block.trained_length(),
      .beta_fast = block.nonzero_or("beta_fast", 32),
      .beta_slow = block.nonzero_or("beta_slow", 1),
      .truncate = block["truncate"].flag(true),
      .mscale = block.nonzero_or("mscale", 0),
      .mscale_all_dim = block.nonzero_or("mscale_all_dim", 0),
      .attention_factor = block.optional_factor("attention_factor")};
  const Value beta = block["beta_slow"].or_else(block["beta_fast"]);
  beta.expect(yarn.beta_slow <= yarn.beta_fast, "such that beta_slow is at most beta_fast");
  return yarn;
}

inline scaling::Llama3 read_llama3(const RopeBlock& block) {
  const scaling::Llama3 llama3{.factor = block.factor(),
                               .trained_length = block.trained_length(),
                               .low_freq_factor = block.factor("low_freq_factor"),
                               .high_freq_factor = block.factor("high_freq_factor")};
  block["high_freq_factor"].expect(llama3.high_freq_factor >= llama3.low_freq_factor,
                                   "at least low_freq_factor");
  return llama3;
}

inline scaling::LongRope read_long_rope(const RopeBlock& block, Index pairs) {
  const auto factors = [&](const char* key) {
    std::vector<double> values;
    for (const Value& item : block[key].list(pairs, "rotated pair")) {
      values.push_back(item.number(min_factor, max_factor));
    }
    return values;
  };
  return {.factor = block["factor"] ? block.factor() : block.implied_factor(),
          .trained_length = block.trained_length(),
          .short_factor = factors("short_factor"),
          .long_factor = factors("long_factor"),
          .attention_factor = block.optional_factor("attention_factor")};
}

/// Phi-3.5-MoE states its amplitude on each side of the trained length.
inline void use_stated_amplitudes(const RopeBlock& block, RopeRule& rule) {
  const Position length = block.stated_trained_length();
  const scaling::LongRope long_rope = read_long_rope(block, rule.unscaled.rotary_dim / 2);
  const double within = block.factor("short_mscale");
  const double beyond = block.factor("long_mscale");
  rule.scaling = [=](Position tokens) -> Scaling {
    scaling::LongRope told = long_rope;
    told.tokens = tokens;
    told.attention_factor = tokens > length ? beyond : within;
    return told;
  };
  rule.notes += words(", amplitude ", within, " and then ", beyond);
}

/// The "ntk" of gte's own code, which is not scaling::Ntk. It multiplies the base by the factor,
/// and then divides every frequency by factor^(2 / rotary_dim).
struct FixedNtk {
  double factor;

  Frequencies operator()(Index rotary_dim, double base) const {
    return posenc::detail::adjusted_frequencies(
        "ntk", rotary_dim, base, [&](Index pair, long double plain) {
          return plain *
                 std::pow(static_cast<long double>(factor), -2.0L * (pair + 1) / rotary_dim);
        });
  }
};

/// nomic's own code turns dynamic NTK on by one factor, which 0 switches off.
inline void read_lone_factor(const Settings& settings, RopeRule& rule) {
  const Value factor = settings.own(key::rotary_scaling_factor);
  if (!factor || factor.json() == 0) return;
  factor.check(rule.unscaled.rotary_dim > 2, "needs a rotary width above 2");
  RopeRule dynamic{.unscaled = rule.unscaled, .type = "dynamic"};
  use_scaling(dynamic, "dynamic NTK",
              scaling::DynamicNtk{
                  .factor = factor.number(min_factor, max_factor),
                  .trained_length = settings[key::max_trained_positions].integer(1, max_position)});
  factor.check(!rule.scaling || rule.scales_like(dynamic),
               "and the RoPE block disagree on the scaling; keep one of them");
  rule = dynamic;
}

inline void read_scaling(const Settings& settings, const RopeBlock& block, RopeRule& rule) {
  const std::string type = rule.type = block.type_name();
  const Index pairs = rule.unscaled.rotary_dim / 2;
  if (type == "linear") {
    use_scaling(rule, "linear", scaling::Linear{.factor = block.factor()});
  } else if (type == "dynamic") {
    block.type().check(pairs > 1, "is dynamic, which needs a rotary width above 2");
    if (settings.has(Trait::has_ntk_alpha) && block.nonzero_or("alpha", 0) != 0) {
      use_scaling(rule, "NTK", scaling::Ntk{.factor = block.factor("alpha")});
    } else {
      use_scaling(
          rule, "dynamic NTK",
          scaling::DynamicNtk{.factor = block.factor(), .trained_length = block.max_length()});
    }
  } else if (type == "ntk" && settings.has(Trait::has_fixed_ntk)) {
    use_scaling(rule, "fixed NTK", FixedNtk{block["factor"].number(1, max_factor)});
  } else if (type == "yarn") {
    use_scaling(rule, "YaRN", read_yarn(block));
  } else if (type == "llama3") {
    use_scaling(rule, "Llama 3", read_llama3(block));
  } else if (type == "longrope") {
    use_scaling(rule, "LongRoPE", read_long_rope(block, pairs));
  } else if (type == "proportional") {
    const Value fraction = block.inherited(key::partial_rotary_factor);
    use_scaling(rule, "proportional",
                scaling::Proportional{.fraction = fraction ? fraction.number(min_factor, 1) : 1,
                                      .factor = block.optional_factor("factor").value_or(1)});
  } else {
    block.type().expect(type == "default",
                        "default, linear, dynamic, yarn, llama3, longrope or proportional");
  }
  if (settings.has(Trait::amplitude_by_length) && rule.scaling) {
    block.type().expect(type == "longrope", "longrope for ", settings.family().name);
    use_stated_amplitudes(block, rule);
  }
  read_lone_factor(settings, rule);
}

}  // namespace posenc::hf::detail
