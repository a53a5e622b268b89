// How the products over a cache go through its slots, and prefetch them.

/// Some slots of a run.
struct SlotPart {
  const SlotRun* run;
  Index first;
  Index count;

  /// Where it starts in its first block, and how many lanes all its blocks have.
  Index lane() const { return first & (block_slots - 1); }
  Index lanes() const { return (lane() + count + block_slots - 1) & -block_slots; }

  const std::byte* block() const { return run->rows + (first - lane()) * run->row_bytes; }
  const std::uint16_t* block_scales() const { return run->scales + first - lane(); }
};

template <class S>
POSENC_INLINE Vec<S> scales_at(const std::uint16_t* scales) {
  return Vec<S>::load(reinterpret_cast<const Eigen::bfloat16*>(scales));
}

/// How many slots a product reads out of order, and prefetches ahead. They take 12 to 24 KiB, so
/// that the first-level cache holds both.
inline Index slots_at_hand(const SlotStream& stream) {
  Index slots = slots_ahead;
  while (slots > block_slots && slots * stream.runs.front().row_bytes > 24 << 10) slots /= 2;
  return slots;
}

/// Goes through a stream's slots in order.
class SlotCursor {
 public:
  explicit SlotCursor(const SlotStream& stream)
      : run_(stream.runs.data()), slot_(run_->slots.begin) {}

  /// How many slots it has passed.
  Index passed() const { return passed_; }

  /// That of the slots that were taken last.
  const SlotRun& run() const { return *run_; }

  /// There must be one.
  POSENC_INLINE Index next_slot() const {
    return slot_ == run_->slots.end ? run_[1].slots.begin : slot_;
  }

  /// The next slots that lie together, before the one with this number.
  POSENC_INLINE Range take(Index end) {
    if (slot_ == run_->slots.end) slot_ = (++run_)->slots.begin;
    const Index count = std::min(end - passed_, run_->slots.end - slot_);
    passed_ += count;
    slot_ += count;
    return {slot_ - count, slot_};
  }

 private:
  const SlotRun* run_;
  Index slot_;
  Index passed_ = 0;
};

/// Prefetches later slots in order, an equal part in each step of a product.
class SlotsAhead {
 public:
  /// The product before this one has asked for the first `lead` slots.
  SlotsAhead(const SlotStream& stream, Index lead) : stream_(stream), cursor_(stream), lead_(lead) {
    while (cursor_.passed() < std::min(lead, stream.listed))
      cursor_.take(std::min(lead, stream.listed));
  }

  /// For a product of about so many steps, which ends before this slot of the stream.
  void plan(Index end, Index steps) {
    end = std::min(end + lead_, stream_.listed);
    next_ = end_ = regions_;
    Index bytes = 0;
    while (cursor_.passed() < end) {
      const Range slots = cursor_.take(end);
      const SlotRun& run = cursor_.run();
      if (end_ == regions_ + most_regions) continue;
      // A block that has begun was asked for with its first slot.
      const Index first = slots.begin == run.slots.begin ? slots.begin & -block_slots
                                                         : round_up(slots.begin, block_slots);
      const Address rows = address_of(run.rows);
      *end_ = {rows + first * run.row_bytes,
               rows + round_up(slots.end, block_slots) * run.row_bytes};
      bytes += end_->end - end_->at;
      if (end_->end > end_->at) ++end_;
      for (Index slot = slots.begin; run.scales && slot < slots.end; slot += cache_line / 2)
        prefetch(address_of(run.scales + slot));
      for (Index c = 0; run.centre && c < run.row_bytes; c += line_values<float>)
        prefetch(address_of(run.centre) + c * Index{sizeof(float)});
    }
    // A power of two spares `take` a division.
    for (shift_ = 0; (steps << shift_) < bytes && shift_ < 10;) ++shift_;
  }

  POSENC_INLINE Lookahead::Stretch take(Index steps) {
    if (next_ == end_) return {address_of(this), steps, 0};
    const Index to_end = ((next_->end - next_->at - 1) >> shift_) + 1;
    const Lookahead::Stretch taken{next_->at, std::min(steps, to_end), Index{1} << shift_};
    next_->at += taken.steps << shift_;
    if (to_end <= steps) ++next_;
    return taken;
  }

 private:
  static constexpr Index most_regions = 20;

  struct Region {
    Address at, end;
  };

  const SlotStream& stream_;
  SlotCursor cursor_;
  Index lead_;
  Region regions_[most_regions];
  Region* next_ = regions_;
  Region* end_ = regions_;
  int shift_ = 0;
};
