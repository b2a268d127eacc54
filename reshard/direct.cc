#include "spmd/reshard/direct.h"

#include <algorithm>
#include <utility>

#include "spmd/reshard/alignment.h"

namespace spmd {
namespace {

// What two layouts do differently with the parts of the mesh.
struct Difference {
  AxisParts sliced;         // unused before, and cut a digit that was whole
  AxisParts leaving;        // stop cutting a digit
  AxisParts arriving;       // start cutting one, and are not among `sliced`
  bool contested = false;   // a digit passes from one part to another, or the digits differ
  bool same_digits = true;  // after slicing, both layouts cut the same digits
};

bool Unused(AxisPart part, const Layout& layout) {
  const auto apart = [&](AxisPart other) { return Independent(part, other); };
  return std::ranges::all_of(layout.partial(), apart) &&
         std::ranges::all_of(layout.all_cuts(),
                             [&](const Cut& cut) { return !cut.is_axis() || apart(cut.part()); });
}

bool Slices(const Cut& from, const Cut& to, const Layout& layout) {
  return !from.is_axis() && to.is_axis() && Unused(to.part(), layout);
}

void Compare(const Alignment& cuts, const Layout& layout, Difference& difference) {
  for (size_t level = 0; level < cuts.shared; ++level) {
    const Cut& from = cuts.from[level];
    const Cut& to = cuts.to[level];
    if (from == to) continue;
    if (Slices(from, to, layout)) {
      difference.sliced.push_back(to.part());
      continue;
    }
    if (from.is_axis()) difference.leaving.push_back(from.part());
    if (to.is_axis()) difference.arriving.push_back(to.part());
    difference.contested |= from.is_axis() && to.is_axis();
    difference.same_digits &= from.is_axis() && to.is_axis();
  }
  if (cuts.complete()) return;
  for (AxisPart part : PartsOf(Cuts(cuts.from).subspan(cuts.shared))) {
    difference.leaving.push_back(part);
  }
  for (AxisPart part : PartsOf(Cuts(cuts.to).subspan(cuts.shared))) {
    difference.arriving.push_back(part);
  }
  difference.contested = true;
  difference.same_digits = false;
}

Difference Compare(const TensorSpec& from, const Layout& to) {
  Difference difference;
  for (int dim = 0; dim < from.rank(); ++dim) {
    if (from.layout.cuts(dim) == to.cuts(dim)) continue;
    Compare(Align(from.shape[dim], from.layout.cuts(dim), to.cuts(dim)), from.layout, difference);
  }
  MergeParts(difference.sliced);
  MergeParts(difference.leaving);
  MergeParts(difference.arriving);
  return difference;
}

Layout Sliced(const TensorSpec& from, const Layout& to) {
  Layout sliced;
  for (int dim = 0; dim < from.rank(); ++dim) {
    Alignment cuts = Align(from.shape[dim], from.layout.cuts(dim), to.cuts(dim));
    for (size_t level = 0; level < cuts.shared; ++level) {
      if (Slices(cuts.from[level], cuts.to[level], from.layout)) cuts.from[level] = cuts.to[level];
    }
    AddSimplified(sliced, dim, from.shape[dim], std::move(cuts.from));
  }
  sliced.SetPartial(from.layout.partial(), from.layout.reduce());
  return sliced;
}

// The parts that both sets span; a whole axis where they overlap in part.
AxisParts Union(AxisParts parts, const AxisParts& more, const Mesh& mesh) {
  for (AxisPart part : more) {
    const auto overlaps = [&](AxisPart other) { return !Independent(part, other); };
    if (std::ranges::contains(parts, part)) continue;
    if (std::ranges::any_of(parts, overlaps)) {
      part = mesh.Axis(part.axis);
      parts.erase(std::remove_if(parts.begin(), parts.end(), overlaps), parts.end());
    }
    parts.push_back(part);
  }
  MergeParts(parts);
  return parts;
}

std::optional<StepKind> KindOf(const Difference& difference, const Problem& problem) {
  const Layout& from = problem.from.layout;
  const Layout& to = problem.to;
  if (from.is_partial() && !to.is_partial()) {
    if (!difference.leaving.empty()) return std::nullopt;
    if (difference.arriving.empty()) return StepKind::kAllReduce;
    if (difference.arriving == from.partial()) return StepKind::kReduceScatter;
    return std::nullopt;
  }
  if (from.partial() != to.partial() || from.reduce() != to.reduce()) return std::nullopt;
  if (difference.leaving.empty()) return StepKind::kSlice;
  if (difference.same_digits) return StepKind::kPermute;
  if (!difference.contested && difference.arriving.empty()) return StepKind::kAllGather;
  if (!difference.contested && difference.arriving == difference.leaving)
    return StepKind::kAllToAll;
  if (problem.options.portable) return std::nullopt;
  return StepKind::kExchange;
}

}  // namespace

std::optional<Plan> DirectPlan(const Problem& problem) {
  Difference difference = Compare(problem.from, problem.to);
  const std::optional<StepKind> kind = KindOf(difference, problem);
  if (!kind) return std::nullopt;
  PlanBuilder builder(problem);
  if (kind == StepKind::kSlice) {
    if (!difference.sliced.empty()) builder.Add(*kind, std::move(difference.sliced), problem.to);
    return std::move(builder).Finish();
  }
  if (!difference.sliced.empty() && kind != StepKind::kExchange) {
    builder.Add(StepKind::kSlice, std::move(difference.sliced), Sliced(problem.from, problem.to));
  }
  builder.Add(*kind,
              difference.leaving.empty()
                  ? problem.from.layout.partial()
                  : Union(std::move(difference.leaving), difference.arriving, problem.mesh),
              problem.to);
  return std::move(builder).Finish();
}

}  // namespace spmd
