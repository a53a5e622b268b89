// The start of a saved cache. docs/cache-format.md describes the format, which every later release
// must read: add to it only under a new version.
#pragma once

#include "posenc/core/positions.hpp"
#include "posenc/impl/cache/checked_stream.hpp"
#include "posenc/impl/cache/key_data.hpp"
#include "posenc/impl/cache/key_transform.hpp"

namespace posenc::detail {

/// As it lies in the file, between the version and the label.
struct FileHeader {
  using Field = std::int64_t;

  static constexpr std::array<unsigned char, 8> magic{0x89, 'P', 'E', 'K', 'V', '\r', '\n', 0x1A};
  static constexpr std::uint32_t version = 3;
  static constexpr std::uint32_t longest_label = 4096;

  // These must equal the cache's.
  Field storage = 0;
  Field batch = 0;
  Field heads = 0;
  Field first_head = 0;
  Field dim = 0;
  Field value_dim = 0;

  Field tokens = 0;       // The freed ones too, but not the evicted ones.
  Field first_freed = 0;  // Behind a PagedKvCache's window.
  Field freed = 0;
  Field evicted = 0;   // By a rolling KvCache.
  Field raw_keys = 0;  // The first tokens, whose keys a rolling KvCache keeps raw as well.
  Field axes = 0;      // 0 where the positions count on from `start`.
  Field start = 0;
  Field flags = 0;
  Field fingerprint = 0;
  Field token_data_bytes = 0;  // Of key data, for each token and KV head.

  static constexpr Field keys_encoded = 1;
  static constexpr Field data_summed = 2;
  static constexpr Field has_centres = 4;
  static constexpr Field has_real_positions = 8;

  /// How the file holds a position.
  Field word_of(double position) const {
    return flags & has_real_positions ? std::bit_cast<Field>(position) : Field(position);
  }

  double position_of(Field word) const {
    return flags & has_real_positions ? std::bit_cast<double>(word) : double(word);
  }

  Range freed_tokens() const { return {first_freed, first_freed + freed}; }
  Index held() const { return tokens - freed; }

  void set_transform(const KeyTransform& transform) {
    flags |= transform.encodes() ? keys_encoded : 0;
    fingerprint = static_cast<Field>(transform.portable_hash().value_or(0));
  }

  KeyTransform transform() const {
    return flags & keys_encoded ? KeyTransform::saved(static_cast<std::uint64_t>(fingerprint))
                                : KeyTransform();
  }

  void set_data(DataLayout layout) {
    token_data_bytes = layout.width * Field{sizeof(double)};
    flags |= layout.summed ? data_summed : 0;
  }

  DataLayout data() const {
    return {token_data_bytes / Field{sizeof(double)}, (flags & data_summed) != 0};
  }

  void write(const char* call, CheckedOutput& out, std::string_view label) const {
    require(label.size() <= longest_label, call, ": the label has ", label.size(),
            " bytes, but may have at most ", longest_label);
    const auto label_size = static_cast<std::uint32_t>(label.size());
    out.write(magic.data(), std::ssize(magic));
    // A file that needs nothing of version 3 still opens in programs that know only version 2.
    const std::uint32_t needed_version = flags & has_real_positions ? 3 : 2;
    out.write(&needed_version, 1);
    out.write(this, 1);
    out.write(&label_size, 1);
    out.write(label.data(), label_size);
    out.end_part();
  }

  /// Returns the file's version.
  std::uint32_t read(const char* call, CheckedInput& in, std::string_view label) {
    auto found_magic = magic;
    in.read(found_magic.data(), std::ssize(magic));
    require(found_magic == magic, call,
            ": this is not a saved cache, or the stream is not binary: the magic number is wrong");
    std::uint32_t found_version = 0;
    in.read(&found_version, 1);
    require(found_version <= version, call, ": the saved cache is newer than this posenc: it has ",
            "format version ", found_version, ", and the latest known is ", version);
    in.read(this, 1);
    std::uint32_t label_size = 0;
    if (found_version > 1) in.read(&label_size, 1);
    require(label_size <= longest_label, call,
            ": the saved cache is corrupt: its label is too long");
    std::string found_label(label_size, ' ');
    in.read(found_label.data(), label_size);
    in.end_part("header");
    require(found_version >= (flags & has_real_positions ? 3U : 1U) && is_possible(), call,
            ": the saved cache is corrupt: its header contradicts itself");
    require(found_label == label, call, ": the saved cache has the label \"", found_label,
            "\", but \"", label, "\" was asked for");
    return found_version;
  }

  void require_shape_of(const char* call, const FileHeader& cache) const {
    constexpr std::array names{"float", "double", "half", "bfloat16", "Int8"};
    require(storage >= 1 && storage <= std::ssize(names), call,
            ": the saved cache is newer than this posenc: it has the storage type ", storage);
    require(storage == cache.storage, call, ": the saved cache has the storage type ",
            names.data()[storage - 1], ", but this one has ", names.data()[cache.storage - 1]);
    const auto same = [&](const char* name, Field FileHeader::*field) {
      require(this->*field == cache.*field, call, ": the saved cache has another shape: its ", name,
              " is ", this->*field, ", but this one's is ", cache.*field);
    };
    same("batch", &FileHeader::batch);
    same("number of heads", &FileHeader::heads);
    same("first_kv_head", &FileHeader::first_head);
    same("key width", &FileHeader::dim);
    same("value width", &FileHeader::value_dim);
  }

 private:
  bool is_possible() const {
    for (const Field count :
         {tokens, first_freed, freed, evicted, raw_keys, axes, token_data_bytes}) {
      if (count < 0 || count > max_elements) return false;
    }
    const bool is_empty = tokens == 0;
    return first_freed + freed <= tokens && (freed > 0 || first_freed == 0) && raw_keys <= tokens &&
           (freed == 0 || evicted + raw_keys == 0) && axes <= max_dim && start >= -max_position &&
           start <= (axes > 0 ? 0 : max_position + 1 - tokens) &&
           (flags & ~(keys_encoded | data_summed | (axes > 0 ? has_real_positions : 0) |
                      (storage == static_cast<int>(Format::int8) ? has_centres : 0))) == 0 &&
           token_data_bytes % Field{sizeof(double)} == 0 &&
           (token_data_bytes > 0 || !data().summed) &&
           !(is_empty &&
             (evicted > 0 || flags != 0 || token_data_bytes > 0 || axes > 0 || start != 0));
  }
};

}  // namespace posenc::detail
