// Encodings from their settings, which posenc.h lists.
#include "c/src/settings.hpp"
#include "c/src/tensors.hpp"

namespace posenc::c {
namespace {

using Any = AnyEncoding<float>;

/// Hands out the caller's tables in order.
class Tables {
 public:
  explicit Tables(std::vector<RowMatrix<float>> all) : all_(std::move(all)) {}

  const RowMatrix<float>& next(const char* name) {
    require(used_ < all_.size(), "there are ", all_.size(), " tables, but the settings need ", name,
            " too");
    return all_[used_++];
  }

  void require_all_used() const {
    require(used_ == all_.size(), "there are ", all_.size(), " tables, but the settings take ",
            used_);
  }

 private:
  std::vector<RowMatrix<float>> all_;
  std::size_t used_ = 0;
};

Scaling scaling_of(Settings& given) {
  enum Type : std::size_t { linear, ntk, dynamic_ntk, yarn, llama3, long_rope, proportional };
  const auto factor = [&] { return given.get<double>("factor"); };
  const auto trained = [&] { return given.get<Position>("trained_length"); };
  const auto list = [&](const char* key) { return given.get<std::vector<double>>(key); };
  switch (given.choice(
      "type", {"linear", "ntk", "dynamic_ntk", "yarn", "llama3", "long_rope", "proportional"})) {
    case linear:
      return scaling::Linear{factor()};
    case ntk:
      return scaling::Ntk{factor()};
    case dynamic_ntk:
      return scaling::DynamicNtk{factor(), trained(), given.get<Position>("tokens")};
    case yarn: {
      scaling::Yarn found{factor(), trained()};
      given.update("beta_fast", found.beta_fast);
      given.update("beta_slow", found.beta_slow);
      given.update("truncate", found.truncate);
      given.update("mscale", found.mscale);
      given.update("mscale_all_dim", found.mscale_all_dim);
      given.update("attention_factor", found.attention_factor);
      return found;
    }
    case llama3: {
      scaling::Llama3 found{factor(), trained()};
      given.update("low_freq_factor", found.low_freq_factor);
      given.update("high_freq_factor", found.high_freq_factor);
      return found;
    }
    case long_rope: {
      scaling::LongRope found{factor(), trained(), given.get<Position>("tokens"),
                              list("short_factor"), list("long_factor")};
      given.update("attention_factor", found.attention_factor);
      return found;
    }
    default: {
      scaling::Proportional found{given.get<double>("fraction")};
      given.update("factor", found.factor);
      return found;
    }
  }
}

Rope<float> rope_of(Settings& given) {
  RopeOptions options;
  given.update("base", options.base);
  if (given.choice("placement", {"start", "end"}, true) == 1)
    options.placement = RopePlacement::end;
  if (given.has("scaling")) {
    Settings scaling(given.at("scaling"), "the scaling");
    options.scaling = scaling_of(scaling);
    scaling.require_all_read();
  }
  const auto dim = given.get<Index>("dim");
  const bool is_adjacent = given.choice("pairing", {"halves", "adjacent"}) == 1;
  return {dim, is_adjacent ? Pairing::adjacent : Pairing::halves, options};
}

Any rerope_of(Settings& given) {
  ReRopeOptions options;
  given.update("leak", options.leak);
  given.update("log_n_length", options.log_n_length);
  return ReRope<float>(rope_of(given), given.get<Position>("window"), options);
}

Any alibi_of(Settings& given) {
  if (given.has("slopes")) return Alibi<float>(given.get<std::vector<double>>("slopes"));
  AlibiOptions options;
  given.update("max_bias", options.max_bias);
  return Alibi<float>(given.get<Index>("heads"), options);
}

Any t5_of(Settings& given, Tables& tables) {
  T5Options options;
  given.update("max_distance", options.max_distance);
  const bool is_causal = given.choice("direction", {"bidirectional", "causal"}) == 1;
  return T5Bias<float>(tables.next("T5's buckets"),
                       is_causal ? T5Direction::causal : T5Direction::bidirectional, options);
}

Any shaw_of(Settings& given, Tables& tables) {
  ShawOptions options;
  given.update("heads", options.heads);
  bool has_values = false;
  given.update("values", has_values);
  const auto left = given.get<Index>("left"), right = given.get<Index>("right");
  const RowMatrix<float>& keys = tables.next("Shaw's keys");
  if (!has_values) return Shaw<float>(left, right, keys, options);
  return Shaw<float>(left, right, keys, tables.next("Shaw's values"), options);
}

Any deberta_of(Settings& given, Tables& tables) {
  DebertaOptions options;
  given.update("max_distance", options.max_distance);
  given.update("bucketed", options.bucketed);
  enum Terms : std::size_t { both, only_keys, only_queries };
  const std::size_t terms = given.choice("terms", {"both", "keys", "queries"}, true);
  const RowMatrix<float> none;
  const RowMatrix<float>& keys = terms == only_queries ? none : tables.next("DeBERTa's keys");
  const RowMatrix<float>& queries = terms == only_keys ? none : tables.next("DeBERTa's queries");
  return Deberta<float>(given.get<Index>("heads"), keys, queries, options);
}

Any transformer_xl_of(Settings& given, Tables& tables) {
  TransformerXlOptions options;
  given.update("left", options.left);
  const RowMatrix<float>& keys = tables.next("Transformer-XL's keys");
  const RowMatrix<float>& u = tables.next("Transformer-XL's u");
  return TransformerXl<float>(keys, u, tables.next("Transformer-XL's v"), options);
}

Any one_of(Settings& given, Tables& tables) {
  enum Type : std::size_t { none, rope, rerope, self_extend, alibi, t5, shaw, deberta };
  switch (given.choice("type", {"none", "rope", "rerope", "self_extend", "alibi", "t5", "shaw",
                                "deberta", "transformer_xl"})) {
    case none:
      return {};
    case rope:
      return rope_of(given);
    case rerope:
      return rerope_of(given);
    case self_extend:
      return SelfExtend<float>(rope_of(given), given.get<Position>("window"),
                               given.get<Position>("group"));
    case alibi:
      return alibi_of(given);
    case t5:
      return t5_of(given, tables);
    case shaw:
      return shaw_of(given, tables);
    case deberta:
      return deberta_of(given, tables);
    default:
      return transformer_xl_of(given, tables);
  }
}

Any encoding_of(const Json& object, Tables& tables) {
  Settings given(object, "an encoding");
  Any encoding = one_of(given, tables);
  given.require_all_read();
  return encoding;
}

/// Each part nests the others once more.
constexpr std::size_t most_parts = 16;

Any composed(const Json& settings, Tables& tables) {
  if (!settings.is_array()) return encoding_of(settings, tables);
  require(!settings.empty() && settings.size() <= most_parts, "the settings list ", settings.size(),
          " encodings, but may have 1 to ", most_parts);
  Any whole = encoding_of(settings[0], tables);
  for (std::size_t i = 1; i < settings.size(); ++i)
    whole = Compose(std::move(whole), encoding_of(settings[i], tables));
  return whole;
}

}  // namespace

extern "C" posenc_status posenc_encoding_create(const char* settings,
                                                const posenc_tensor* const* tables,
                                                std::size_t table_count,
                                                posenc_encoding** encoding) {
  return guarded(__func__, [&] {
    posenc_encoding*& result = required(encoding, "the place for the encoding");
    const Json json = hf::detail::parse_json(&required(settings, "settings"), "the settings' text");
    Tables given(tables_of(tables, table_count));
    Any whole = composed(json, given);
    given.require_all_used();
    result = new posenc_encoding{std::move(whole)};
  });
}

extern "C" posenc_status posenc_encoding_free(posenc_encoding* encoding) {
  return guarded(__func__, [&] { delete encoding; });
}

}  // namespace posenc::c
