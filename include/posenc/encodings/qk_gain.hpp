// A learned gain for each channel of the queries, and one for each channel of the keys. After RoPE
// it does not commute with the rotation, so such keys cannot be shifted.
//
//   Compose hunyuan(rope, QkNorm({.epsilon = 1e-5}), QkGain<float>(query_gain, key_gain));
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class QkGain {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::axes |
                                  Stage::real_positions | Stage::check | Stage::tables |
                                  Stage::backward;

  /// Each is a row or a column as long as a head is wide. All heads share it.
  template <class QueryGain, class KeyGain>
  QkGain(const Eigen::DenseBase<QueryGain>& query_gain, const Eigen::DenseBase<KeyGain>& key_gain)
      : query_gain_(query_gain), key_gain_(key_gain) {
    require(std::min(query_gain.rows(), query_gain.cols()) == 1 &&
                std::min(key_gain.rows(), key_gain.cols()) == 1 &&
                query_gain.size() == key_gain.size(),
            "QkGain: the gains are ", query_gain.rows(), " x ", query_gain.cols(), " and ",
            key_gain.rows(), " x ", key_gain.cols(), ", but both need one number for each channel");
  }

  TableList<S> tables() { return {&query_gain_, &key_gain_}; }

  void check(const Call& call) const {
    call.require(key_gain_.values().size() == call.dim(), "QkGain has ", key_gain_.values().size(),
                 " channels, but a head has ", call.dim());
  }

  void encode_queries(TokenTile<S>& tile) const { apply(tile, query_gain_); }
  void encode_keys(TokenTile<S>& tile) const { apply(tile, key_gain_); }
  void encode_queries_backward(TokenTile<S>& tile) const { differentiate(tile, query_gain_); }
  void encode_keys_backward(TokenTile<S>& tile) const { differentiate(tile, key_gain_); }

  std::optional<Fingerprint> key_fingerprint() const {
    return Fingerprint("QkGain").with(key_gain_);
  }

 private:
  static void apply(TokenTile<S>& tile, const Table<S>& gain) {
    for (Index token = 0; token < tile.tokens(); ++token)
      tile.scale_channels(token, {gain.values().data(), static_cast<std::size_t>(tile.dim())});
  }

  static void differentiate(TokenTile<S>& tile, const Table<S>& gain) {
    S* d_gain = tile.gradient(gain).data();
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        const S *x = tile.input(head, token).data(), *d = tile.row(head, token).data();
        for (Index c = 0; c < tile.dim(); ++c) d_gain[c] += x[c] * d[c];
      }
    }
    apply(tile, gain);
  }

  Table<S> query_gain_;
  Table<S> key_gain_;
};

}  // namespace posenc
