// Lists where a tile's keys and values lie in a cache, with those that are to be prefetched.
#pragma once

#include "posenc/impl/call/scheduling.hpp"

namespace posenc::detail {

class SlotLists {
 public:
  SlotLists(Arena& arena, const CallLayout& call, Index most_keys)
      : call_(call), runs_(arena.take<SlotRun>({call.cached ? most_keys + slots_ahead : 0})) {}

  /// Starts a list of keys or values of this width.
  void start(const Unit& unit, Index width) {
    unit_ = &unit;
    stream_ = {{runs_, 0}, 0, 0, width, unit.seen.count()};
  }

  /// Adds these keys or values. With a form, it stops at the first key that the form lacks.
  EIGEN_DONT_INLINE void add(Role role, Index head, Range keys, const KeyForm* form = nullptr) {
    const CachedKeys& cached = *call_.cached;
    for (Index key = keys.begin; key < keys.end;) {
      const KeyRun found = call_.store.run(unit_->sequence, head, {key, keys.end});
      Range slots{found.place.token, found.place.token + found.count};
      const StoredRows* rows = role == Role::keys ? cached.keys : cached.values;
      if (form) {
        if (!has(*form, slots.begin)) return;
        slots = form->run(slots);
        if (form->state(slots.begin) == FormState::stored) {
          const Index place = form->place_of(slots.begin);
          rows = &form->keys;
          slots = {place, place + slots.size()};
        }
      }
      const SlotRun run = rows->run(head, slots);
      append(run);
      key += run.slots.size();
    }
  }

  /// Ends the list. What is added after it is only prefetched.
  void end() { stream_.count = stream_.listed; }

  const SlotStream& stream() const { return stream_; }

  /// How many of these keys, from the first on, a form lacks.
  Index lacked(const KeyForm* form, Range keys) const {
    if (!form) return keys.size();
    Index key = keys.begin;
    while (key < keys.end &&
           !has(*form, call_.store.run(unit_->sequence, 0, {key, keys.end}).place.token))
      ++key;
    return key - keys.begin;
  }

 private:
  static bool has(const KeyForm& form, Index slot) {
    const FormState state = form.state(slot);
    return state == FormState::stored || state == FormState::as_raw;
  }

  /// Neighbouring pages make one run, so that small ones share their blocks.
  void append(const SlotRun& run) {
    const std::size_t count = stream_.runs.size();
    stream_.listed += run.slots.size();
    if (count > 0) {
      SlotRun& last = runs_[count - 1];
      if (last.rows == run.rows && last.slots.end == run.slots.begin && last.centre == run.centre) {
        last.slots.end = run.slots.end;
        return;
      }
    }
    std::construct_at(runs_ + count, run);
    stream_.runs = {runs_, count + 1};
  }

  const CallLayout& call_;
  SlotRun* runs_;
  const Unit* unit_ = nullptr;
  SlotStream stream_;
};

}  // namespace posenc::detail
