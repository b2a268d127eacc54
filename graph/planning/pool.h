// Gives equal values one index. Repeated layers then ask equal questions, which are answered once.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace spmd::planning {

using Ids = absl::InlinedVector<int32_t, 8>;

// Indices count from 0 in the order of arrival, and references to the values last.
template <typename T>
class Pool {
 public:
  int32_t Id(const T& value) {
    const auto [entry, added] = ids_.try_emplace(value, size());
    if (added) values_.push_back(value);
    return entry->second;
  }
  const T& operator[](int32_t id) const { return values_[id]; }
  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  const std::deque<T>& values() const { return values_; }

 private:
  std::deque<T> values_;
  absl::flat_hash_map<T, int32_t> ids_;
};

// What `compute` gave when `key` was first asked for. It may use `memo` itself.
template <typename Key, typename Value, typename Compute>
Value Remembered(absl::flat_hash_map<Key, Value>& memo, const Key& key, Compute compute) {
  if (const auto found = memo.find(key); found != memo.end()) return found->second;
  Value value = compute();
  memo.emplace(key, value);
  return value;
}

}  // namespace spmd::planning
