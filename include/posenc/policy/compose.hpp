// Several encodings as one: transforms run in order, terms add up, and all their needs hold.
//
//   Compose both(Rope<float>(64, Pairing::halves), Alibi<float>(8));
#pragma once

#include <tuple>
#include <utility>

#include "posenc/policy/hooks.hpp"

namespace posenc {
namespace detail {

template <class... Parts>
struct FirstScalar {
  using type = void;
};

template <class First, class... Rest>
struct FirstScalar<First, Rest...> : DeclaredScalar<First, typename FirstScalar<Rest...>::type> {};

/// A whole has a stage if any part has, but gradients only if every part has.
constexpr Stage combined(std::initializer_list<Stage> parts) {
  Stage any = Stage::check;
  Stage all = Stage::backward;
  for (const Stage part : parts) {
    any = any | part;
    all = all & part;
  }
  return without(any, Stage::backward) | all;
}

/// Moving one part's keys would be wrong under another part's transform.
constexpr Stage combined_in_use(std::initializer_list<Stage> parts) {
  int transforms = 0;
  for (const Stage part : parts) transforms += has_all(part, Stage::keys) ? 1 : 0;
  return without(combined(parts), transforms > 1 ? Stage::key_shift : Stage::none);
}

}  // namespace detail

template <detail::DeclaresStages... Parts>
class Compose {
 public:
  using Scalar = typename detail::FirstScalar<Parts...>::type;
  static constexpr Stage stages = detail::combined({Parts::stages...});

  /// At most one part may have regions, and at most one token data.
  explicit Compose(Parts... parts) : parts_(std::move(parts)...) {}

  /// The part at this place in the constructor's arguments.
  template <std::size_t index>
  auto& part() {
    return std::get<index>(parts_);
  }
  template <std::size_t index>
  const auto& part() const {
    return std::get<index>(parts_);
  }

  Stage active_stages() const {
    return std::apply(
        [](const auto&... parts) {
          return detail::combined_in_use({detail::active_stages(parts)...});
        },
        parts_);
  }

  Needs needs(Index dim) const {
    Needs all;
    each<Stage::needs>([&](const auto& part) { detail::join_needs(all, part.needs(dim)); });
    return all;
  }

  void check(const Call& call) const {
    call.require(count(Stage::regions) <= 1, "Compose may have only one part with regions");
    call.require(count(Stage::token_data) <= 1, "Compose may have only one part with token data");
    each<Stage::none>([&](const auto& part) { detail::check_call(part, call); });
  }

  template <class S>
  void embed(TokenTile<S>& tile) const {
    each<Stage::embedding>([&](const auto& part) { part.embed(tile); });
  }

  template <class S>
  void encode_queries(TokenTile<S>& tile) const {
    each<Stage::queries>([&](const auto& part) { part.encode_queries(tile); });
  }

  template <class S>
  void encode_keys(TokenTile<S>& tile) const {
    each<Stage::keys>([&](const auto& part) { part.encode_keys(tile); });
  }

  /// With one part that transforms keys, it is that part's own.
  std::optional<Fingerprint> key_fingerprint() const {
    if (detail::has_key_regions(active_stages())) return std::nullopt;
    return joined([](const auto& part) { return detail::key_fingerprint_of(part); });
  }

  std::optional<Fingerprint> form_fingerprint() const {
    return joined([](const auto& part) { return detail::form_fingerprint_of(part); });
  }

  template <class S>
  void shift_keys(TokenTile<S>& tile) const {
    each<Stage::key_shift>([&](const auto& part) { part.shift_keys(tile); });
  }

  std::span<const Position> cuts() const {
    std::span<const Position> found;
    each<Stage::regions>([&](const auto& part) { found = found.empty() ? part.cuts() : found; });
    return found;
  }

  Position chunk_size() const {
    Position found = 0;
    each<Stage::chunks>([&](const auto& part) { found += part.chunk_size(); });
    return found;
  }

  TokenData token_data() const {
    TokenData found;
    each<Stage::token_data>([&](const auto& part) {
      if (detail::has_all(detail::active_stages(part), Stage::token_data))
        found = part.token_data();
    });
    return found;
  }

  void add_scores(ScoreTile& tile) const {
    each<Stage::scores>([&](const auto& part) { part.add_scores(tile); });
  }

  double score_bound(const ScoreSpan& span) const {
    double bound = 0;
    each<Stage::scores>([&](const auto& part) { bound += detail::score_bound_of(part, span); });
    return bound;
  }

  template <class S>
  void add_key_vectors(DistanceVectors<S>& vectors) const {
    each<Stage::key_vectors>([&](const auto& part) { part.add_key_vectors(vectors); });
  }

  template <class S>
  void add_value_vectors(DistanceVectors<S>& vectors) const {
    each<Stage::value_vectors>([&](const auto& part) { part.add_value_vectors(vectors); });
  }

  auto tables() {
    TableList<detail::ScalarOf<Compose>> all;
    const auto append = [&](auto& part) {
      if constexpr (detail::declares<std::remove_cvref_t<decltype(part)>>(Stage::tables)) {
        for (auto* table : part.tables()) all.push_back(table);
      }
    };
    std::apply([&](auto&... parts) { (append(parts), ...); }, parts_);
    return all;
  }

  template <class S>
  void embed_backward(EmbeddingGradientTile<S>& tile) const {
    each<Stage::embedding | Stage::tables>([&](const auto& part) { part.embed_backward(tile); });
  }

  template <class S>
  void encode_queries_backward(TokenTile<S>& tile) const {
    each_backward<Stage::queries>(
        tile, [](const auto& part, TokenTile<S>& own) { part.encode_queries(own); },
        [](const auto& part, TokenTile<S>& own) { part.encode_queries_backward(own); });
  }

  template <class S>
  void encode_keys_backward(TokenTile<S>& tile) const {
    each_backward<Stage::keys>(
        tile, [](const auto& part, TokenTile<S>& own) { part.encode_keys(own); },
        [](const auto& part, TokenTile<S>& own) { part.encode_keys_backward(own); });
  }

  template <class S>
  void add_scores_backward(ScoreGradientTile<S>& tile) const {
    each<Stage::scores>([&]<class Part>(const Part& part) {
      if constexpr (detail::has_learned_bias<Part>()) part.add_scores_backward(tile);
    });
  }

 private:
  /// Empty if that of any part which transforms keys is.
  template <class Of>
  std::optional<Fingerprint> joined(const Of& fingerprint_of) const {
    std::optional<Fingerprint> whole;
    bool all_have_one = true;
    each<Stage::keys>([&](const auto& part) {
      if (!detail::has_all(detail::active_stages(part), Stage::keys)) return;
      const std::optional<Fingerprint> own = fingerprint_of(part);
      all_have_one = all_have_one && own;
      whole = whole && own ? whole->with(*own) : own;
    });
    return all_have_one ? whole : std::nullopt;
  }

  template <Stage wanted, class Part, class Visit>
  static void visit_if(const Part& part, const Visit& visit) {
    if constexpr (detail::declares<Part>(wanted)) visit(part);
  }

  /// Visits the parts that declare all these stages.
  template <Stage wanted, class Visit>
  void each(const Visit& visit) const {
    std::apply([&](const auto&... parts) { (visit_if<wanted>(parts, visit), ...); }, parts_);
  }

  /// Takes a gradient back through the parts' transforms, from the last to the first. A part's
  /// inputs are what the parts before it make of the whole's.
  template <Stage wanted, class S, class Forward, class Backward>
  void each_backward(TokenTile<S>& tile, const Forward& forward, const Backward& backward) const {
    const auto each_among = [&](detail::Range numbers, TokenTile<S>& own, const auto& hook) {
      Index number = 0;
      each<wanted>([&](const auto& part) {
        if (number >= numbers.begin && number < numbers.end) hook(part, own);
        ++number;
      });
    };
    detail::TransformGradients<S>& whole = *block_of(tile).gradients;
    for (Index part = (0 + ... + Index{detail::declares<Parts>(wanted)}) - 1; part >= 0; --part) {
      const auto make_inputs = [&](const detail::TokenBlock<S>& inputs) {
        whole.make_inputs(inputs);
        TokenTile<S> earlier(inputs);
        each_among({0, part}, earlier, forward);
      };
      detail::TransformGradients<S> gradients{whole.tables, whole.data, make_inputs, whole.inputs};
      detail::TokenBlock<S> block = block_of(tile);
      block.gradients = &gradients;
      TokenTile<S> own(block);
      each_among({part, part + 1}, own, backward);
    }
    whole.has_inputs = false;  // The parts have used their memory.
  }

  int count(Stage stage) const {
    int parts = 0;
    each<Stage::none>(
        [&](const auto& part) { parts += detail::has_all(detail::active_stages(part), stage); });
    return parts;
  }

  std::tuple<Parts...> parts_;
};

template <class... Parts>
struct detail::PartsOf<Compose<Parts...>> {
  using type = std::tuple<Parts...>;
};

}  // namespace posenc
