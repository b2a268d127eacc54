#include "spmd/graph/schedule.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

#include "spmd/region.h"

namespace spmd {
namespace {

// 1 if `action` opens a loop or a branch, -1 if it closes one, and else 0.
int Nesting(const GraphPlan& plan, const Action& action) {
  if (action.kind != Action::kNode) return 0;
  const GraphNode::Kind kind = plan.graph.nodes[action.node].kind;
  return (kind == GraphNode::kLoop || kind == GraphNode::kIf) -
         (kind == GraphNode::kRepeat || kind == GraphNode::kEndIf);
}

// By version, the action after which it is there for good: the one that writes it, or the end of
// the outermost loop or branch around that. kNone if it is given.
std::vector<int32_t> FindReadiness(const GraphPlan& plan) {
  std::vector<int32_t> ready(plan.versions.size(), kNone);
  int depth = 0;
  int32_t pending = 0;
  for (int32_t index = 0; index < plan.actions.size(); ++index) {
    depth += Nesting(plan, plan.actions[index]);
    for (; depth == 0 && pending <= index; ++pending) {
      for (VersionId output : plan.actions[pending].outputs) {
        if (output != kNone) ready[output] = index;
      }
    }
  }
  return ready;
}

bool ReducesGradient(const Action& action) {
  return action.kind != Action::kNode && action.purpose == Purpose::kGradientReduction;
}

// A reshard that reduces a gradient, and may run anywhere after `ready` and before `deadline`.
struct Reduction {
  int32_t action;
  int32_t ready;
  int32_t deadline;
};

// Those outside loops and branches, in the order in which they become ready. One that continues
// another stays where it is, and so is not listed.
std::vector<Reduction> FindReductions(const GraphPlan& plan) {
  const auto count = static_cast<int32_t>(plan.actions.size());
  const std::vector<int32_t> ready = FindReadiness(plan);
  std::vector<int32_t> first_reader(plan.versions.size(), count);
  std::vector<Reduction> reductions;
  int depth = 0;
  for (int32_t index = count - 1; index >= 0; --index) {
    const Action& action = plan.actions[index];
    depth -= Nesting(plan, action);
    for (VersionId input : action.inputs) {
      if (input != kNone) first_reader[input] = index;
    }
    if (depth > 0 || !ReducesGradient(action)) continue;
    const int32_t producer = ready[action.inputs[0]];
    if (producer != kNone && ReducesGradient(plan.actions[producer])) continue;
    reductions.push_back({index, producer, first_reader[action.outputs[0]]});
  }
  std::ranges::sort(reductions, {},
                    [](const Reduction& one) { return std::pair(one.ready, one.action); });
  return reductions;
}

// What the members of a bucket have in common.
struct BucketKind {
  AxisParts axes;
  DType dtype;
  Reduce reduce;

  friend bool operator==(const BucketKind&, const BucketKind&) = default;
};

// Reductions that run as one action, right after the action `ready`.
struct Batch {
  absl::InlinedVector<int32_t, 4> members;  // actions
  int32_t ready = kNone;
  int32_t deadline = kNone;
  int32_t kind = kNone;
  int64_t elements = 0;  // on the busiest device
};

class Batcher {
 public:
  explicit Batcher(GraphPlan& plan) : plan_(plan), shares_(plan.transitions.size(), {kNone, 0}) {
    for (int32_t id = 0; id < shares_.size(); ++id) {
      const Transition& transition = plan.transitions[id];
      const std::vector<Step>& steps = transition.plan.steps;
      if (steps.size() != 1 || steps[0].kind != StepKind::kAllReduce) continue;
      const TensorSpec& from = transition.from;
      const BucketKind kind = {steps[0].axes, from.dtype, from.layout.reduce()};
      const auto index = static_cast<int32_t>(std::ranges::find(kinds_, kind) - kinds_.begin());
      if (index == kinds_.size()) kinds_.push_back(kind);
      shares_[id] = {index, LargestShard(from.shape, from.layout)};
      if (from.rank() == 1 && transition.to.is_replicated()) vectors_.emplace(shares_[id], id);
    }
  }

  // In the order in which they become ready.
  std::vector<Batch> Group(const std::vector<Reduction>& reductions) const {
    std::vector<Batch> batches;
    std::vector<int32_t> open(kinds_.size(), kNone);  // by kind, the batch that may still grow
    for (const Reduction& reduction : reductions) {
      const auto [kind, elements] = shares_[plan_.actions[reduction.action].detail];
      const bool small = kind != kNone && Fits(kind, elements + 1);
      int32_t index = small ? open[kind] : kNone;
      if (index == kNone || reduction.ready >= batches[index].deadline ||
          !Fits(kind, batches[index].elements + elements)) {
        index = static_cast<int32_t>(batches.size());
        batches.push_back({.deadline = reduction.deadline, .kind = kind});
        if (small) open[kind] = index;
      }
      Batch& batch = batches[index];
      batch.members.push_back(reduction.action);
      batch.ready = reduction.ready;
      batch.deadline = std::min(batch.deadline, reduction.deadline);
      batch.elements += elements;
    }
    std::ranges::stable_sort(batches, {}, &Batch::ready);
    return batches;
  }

  // The one action that does the work of the batch's members, which are among `actions`.
  Action Join(const Batch& batch, const std::vector<Action>& actions) {
    Action bucket = actions[batch.members.back()];
    if (batch.members.size() == 1) return bucket;
    bucket.kind = Action::kBucket;
    bucket.detail = VectorTransition(batch.kind, batch.elements);
    bucket.inputs.clear();
    bucket.outputs.clear();
    for (int32_t member : batch.members) {
      const Action& action = actions[member];
      bucket.inputs.push_back(action.inputs[0]);
      bucket.outputs.push_back(action.outputs[0]);
      bucket.causes.insert(bucket.causes.end(), action.causes.begin(), action.causes.end());
    }
    std::ranges::sort(bucket.causes);
    bucket.causes.erase(std::unique(bucket.causes.begin(), bucket.causes.end()),
                        bucket.causes.end());
    return bucket;
  }

 private:
  using Share = std::pair<int32_t, int64_t>;  // a kind, or kNone, and a number of elements

  bool Fits(int32_t kind, int64_t elements) const {
    return elements <= plan_.spec.bucket_bytes / ItemBytes(kinds_[kind].dtype);
  }

  int32_t VectorTransition(int32_t kind, int64_t elements) {
    const auto [entry, added] = vectors_.try_emplace({kind, elements}, plan_.transitions.size());
    if (!added) return entry->second;
    const auto& [axes, dtype, reduce] = kinds_[kind];
    const int64_t held = elements * ItemBytes(dtype);
    const double bytes = AllReduceBytes(held, GroupSize(axes));
    const double seconds = plan_.spec.network.Along(axes).Seconds(bytes);
    Transition& transition = plan_.transitions.emplace_back();
    transition.from = {{elements}, dtype};
    transition.from.layout.SetPartial(axes, reduce);
    transition.plan = {
        .steps = {{.kind = StepKind::kAllReduce, .axes = axes, .bytes = bytes, .seconds = seconds}},
        .bytes = bytes,
        .seconds = seconds,
        .peak_bytes = held,
        .lower_bound_bytes = bytes};
    return entry->second;
  }

  GraphPlan& plan_;
  std::vector<BucketKind> kinds_;
  std::vector<Share> shares_;                    // by transition
  absl::flat_hash_map<Share, int32_t> vectors_;  // the transitions that all-reduce a whole vector
};

// Runs each batch as soon as it is ready. Without overlap, a lone reduction gains nothing by that.
void PlaceBatches(GraphPlan& plan, const std::vector<Reduction>& reductions) {
  Batcher batcher(plan);
  std::vector<Batch> batches = batcher.Group(reductions);
  if (!plan.spec.overlap) {
    std::erase_if(batches, [](const Batch& batch) { return batch.members.size() == 1; });
  }
  if (batches.empty()) return;
  std::vector<Action> old = std::exchange(plan.actions, {});
  std::vector<bool> batched(old.size());
  for (const Batch& batch : batches) {
    for (int32_t member : batch.members) batched[member] = true;
  }
  plan.actions.reserve(old.size());
  auto next = batches.begin();
  for (int32_t index = kNone; index < std::ssize(old); ++index) {
    if (index != kNone && !batched[index]) plan.actions.push_back(std::move(old[index]));
    for (; next != batches.end() && next->ready == index; ++next) {
      plan.actions.push_back(batcher.Join(*next, old));
    }
  }
}

// Adds only the events that no earlier one implies. Versions are written once, so a read after its
// write is the only order to keep.
void SplitStreams(GraphPlan& plan) {
  const std::vector<int32_t> ready = FindReadiness(plan);
  std::array<int32_t, 2> awaited = {kNone, kNone};  // by on_communication_stream
  int32_t last_reduction = kNone;
  int depth = 0;
  for (int32_t index = 0; index < plan.actions.size(); ++index) {
    Action& action = plan.actions[index];
    const bool aside = action.on_communication_stream = depth == 0 && ReducesGradient(action);
    if (aside) last_reduction = index;
    depth += Nesting(plan, action);
    // An action inside a loop or branch may never run, so the opening waits for all of them.
    int32_t needed = depth > 0 ? last_reduction : kNone;
    for (VersionId input : action.inputs) {
      const int32_t producer = input == kNone ? kNone : ready[input];
      if (producer != kNone && plan.actions[producer].on_communication_stream != aside) {
        needed = std::max(needed, producer);
      }
    }
    if (needed > awaited[aside]) action.waits_for = awaited[aside] = needed;
  }
}

// Those that buckets have replaced would stand in a saved plan, and never run.
void DropUnusedTransitions(GraphPlan& plan) {
  std::vector<int32_t> places(plan.transitions.size(), kNone);
  std::vector<Transition> used;
  for (Action& action : plan.actions) {
    if (action.kind == Action::kNode) continue;
    if (places[action.detail] == kNone) {
      places[action.detail] = static_cast<int32_t>(used.size());
      used.push_back(std::move(plan.transitions[action.detail]));
    }
    action.detail = places[action.detail];
  }
  plan.transitions = std::move(used);
}

}  // namespace

void ScheduleGradients(GraphPlan& plan) {
  if (std::ranges::none_of(plan.actions, ReducesGradient)) return;
  PlaceBatches(plan, FindReductions(plan));
  DropUnusedTransitions(plan);
  if (plan.spec.overlap) SplitStreams(plan);
}

}  // namespace spmd
