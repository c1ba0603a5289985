// How full a pool is, in members and in partitions.
#pragma once

#include "server/daemon/ledger.h"

namespace gpumux::server {

struct Members {
  size_t count = 0;
  double sms = 0;              // The sum of their percentages.
  unsigned groups = 0;         // Of multiprocessors.
  bool has_remainder = false;  // One of them has the few that are in no group.

  // As the worker chooses one.
  void add_partition(const Device& card, double percent);
  [[nodiscard]] unsigned groups_with(const Device& card, double percent) const;
  // Whether there is room for one more, with that --sms or 0.
  [[nodiscard]] bool can_take(const Device& card, double percent) const;
};

// The pool 0 has none.
Members members_of(const Ledger& ledger, uint64_t pool);

}  // namespace gpumux::server
