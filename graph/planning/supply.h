// Keeps track of the versions of each tensor, and makes those that are asked for.
#pragma once

#include <array>
#include <vector>

#include "absl/status/status.h"

#include "spmd/graph/planning/context.h"

namespace spmd::planning {

// For each mesh axis, the annotation that put it to use, or kNone.
using Origins = absl::InlinedVector<int32_t, 4>;

// What a reshard is made for.
struct Demand {
  int32_t node;
  Phase phase;
  Purpose purpose;
  Origins origins;  // of the layout that is wanted
};

// Appends to the versions, transitions and actions of a plan.
class Supply {
 public:
  Supply(Context& context, GraphPlan& plan);

  LayoutId layout(VersionId version) const { return plan_.versions[version].layout; }
  absl::Span<const int32_t> origins(VersionId version) const {
    return {origins_.data() + version * rank_, rank_};
  }
  bool Has(TensorId tensor) const { return latest_[tensor] != kNone; }

  // A new version, beside those that the tensor has.
  VersionId Add(TensorId tensor, LayoutId layout, absl::Span<const int32_t> origins);
  // Replaces those of its origins that `origins` has.
  void Credit(VersionId version, const Origins& origins);
  // Makes `version` its tensor's home, and the only one that later reshards start from.
  void KeepOnly(VersionId version);

  // The tensor in the layout `to`: a version that it has, or one resharded from the nearest. If
  // that needs communication, the copy in `shared` is made first, unless that is kNone.
  VersionId Fetch(TensorId tensor, LayoutId to, const Demand& demand, LayoutId shared = kNone);
  // A reshard, even if it has no step, whose result is a version of `tensor`.
  VersionId Reshard(VersionId from, TensorId tensor, LayoutId to, const Demand& demand);

  // Forgets the versions from `first` up to `end`, which a loop or branch has made inside.
  void Forget(VersionId first, VersionId end);
  // Forgets the versions of `tensor` that are larger than its home.
  void Release(TensorId tensor);
  bool IsReleased(VersionId version) const { return released_[version]; }

  // The first failure, after which versions are still handed out.
  const absl::Status& status() const { return status_; }

 private:
  // The version from which `to` is cheapest to reach, and whether that is free.
  std::pair<VersionId, bool> Nearest(TensorId tensor, LayoutId to);
  void Explain(VersionId from, const Demand& demand, Action& action);

  Context& context_;
  GraphPlan& plan_;
  size_t rank_;
  std::vector<VersionId> latest_;    // by tensor
  std::vector<VersionId> previous_;  // by version, of the same tensor
  std::vector<bool> released_;
  std::vector<int32_t> origins_;
  absl::flat_hash_map<std::array<int32_t, 3>, int32_t> transitions_;
  absl::Status status_;
};

}  // namespace spmd::planning
