// From posenc_options to AttentionOptions.
#pragma once

#include "c/src/tensors.hpp"

namespace posenc::c {

class Options {
 public:
  explicit Options(const posenc_options* given)
      : given_(given ? current(given, "the options") : posenc_options{}),
        workspace_(Workspace::borrowing(scratch())) {
    AttentionOptions& to = options_;
    to.mask = mask();
    if (given_.scale != 0) to.scale = given_.scale;
    if (given_.softcap != 0) to.softcap = given_.softcap;
    if (given_.bias) to.bias = reals<AnyTensor>(given_.bias, "the bias");
    if (given_.query_data) to.query_data = reals<AnyTensor>(given_.query_data, "query_data");
    if (given_.sinks) {
      to.sinks = with_matrix<float>(given_.sinks, "sinks",
                                    [](std::span<const float> all, Index, Index) { return all; });
    }
    to.query_positions = positions(given_.query_positions, "query_positions");
    to.key_positions = positions(given_.key_positions, "key_positions");
    to.query_sequences =
        sequences(given_.query_lengths, "query_lengths", given_.query_offsets, "query_offsets");
    to.key_sequences =
        sequences(given_.key_lengths, "key_lengths", given_.key_offsets, "key_offsets");
    if (given_.pages) {
      to.pages = integers(given_.pages, "pages");
      to.pages_per_sequence = current(given_.pages, "pages").shape[3];
    }
    to.keys_encoded = given_.keys_encoded != 0;
    to.executor = executor();
    to.workspace = &workspace_;
  }

  /// It points into itself.
  Options(const Options&) = delete;

  const AttentionOptions& operator*() const { return options_; }
  const AttentionOptions* operator->() const { return &options_; }

  Positions positions(const posenc_tensor* ids, const char* name) const {
    return positions_of(ids, name, given_.position_axes == 0 ? 1 : given_.position_axes);
  }

  /// The mask keeps only the flags' number, which a transposed matrix has too.
  void require_padding_rows(Index key_batch) const {
    if (!given_.padding) return;
    const Index batch = given_.pages ? current(given_.pages, "pages").shape[2] : key_batch;
    const Index rows = current(given_.padding, "the padding").shape[2];
    require(rows == batch || rows == 1, "the padding has ", rows, " rows, but the batch is ",
            batch);
  }

 private:
  std::span<std::byte> scratch() const {
    require(given_.scratch || given_.scratch_bytes == 0, "scratch is null, but scratch_bytes is ",
            given_.scratch_bytes);
    return {static_cast<std::byte*>(given_.scratch), given_.scratch_bytes};
  }

  Mask mask() const {
    Mask mask = given_.window != 0 ? Mask::sliding(given_.window)
                : given_.causal    ? Mask::causal()
                                   : Mask();
    if (!given_.padding) return mask;
    return mask & with_matrix<std::int8_t, std::int32_t, std::int64_t>(
                      given_.padding, "the padding",
                      [](auto flags, Index, Index) { return Mask::padding(flags); });
  }

  static Sequences sequences(const posenc_tensor* lengths, const char* lengths_name,
                             const posenc_tensor* offsets, const char* offsets_name) {
    require(!lengths || !offsets, "both ", lengths_name, " and ", offsets_name, " are set");
    if (lengths) return Sequences::padded(integers(lengths, lengths_name));
    return offsets ? Sequences::packed(integers(offsets, offsets_name)) : Sequences();
  }

  Executor executor() const {
    if (!given_.run) {
      require(given_.threads == 0 || given_.threads == 1, "threads is ", given_.threads,
              ", but there is no function to run jobs on them");
      return Executor::serial();
    }
    return {given_.threads, [this](Index count, const Job& job) {
              const auto run_job = [](void* work, std::size_t index) {
                (*static_cast<const Job*>(work))(static_cast<Index>(index));
              };
              given_.run(given_.pool, static_cast<std::size_t>(count), run_job,
                         const_cast<Job*>(&job));
            }};
  }

  posenc_options given_;
  Workspace workspace_;
  AttentionOptions options_;
};

/// A borrowed workspace loses the bytes before its first whole cache line.
inline std::size_t scratch_for(std::size_t workspace_bytes) {
  return workspace_bytes + detail::cache_line;
}

/// Returns choose(a pointer to the type that stands for q and out). Only bfloat16 throughout
/// changes the products.
template <class Choose>
detail::StorageProducts<float> products_for(const detail::AnyView& q, const detail::AnyView& out,
                                            const Choose& choose) {
  if (q.holds<Eigen::bfloat16>() && out.holds<Eigen::bfloat16>())
    return choose(static_cast<Eigen::bfloat16*>(nullptr));
  return choose(static_cast<float*>(nullptr));
}

}  // namespace posenc::c
