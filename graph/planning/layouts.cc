#include "spmd/graph/planning/layouts.h"

#include <algorithm>
#include <utility>

#include "spmd/graph/graph.h"
#include "spmd/reshard/traffic.h"

namespace spmd::planning {

AxisSet AxisSetOf(absl::Span<const AxisPart> parts) {
  AxisSet axes = 0;
  for (AxisPart part : parts) axes |= AxisSet{1} << part.axis;
  return axes;
}

LayoutId Layouts::Id(const Layout& layout) {
  const LayoutId id = pool_.Id(layout);
  if (id < facts_.size()) return id;
  facts_.push_back({AxisSetOf(PartsOf(layout.all_cuts())) | AxisSetOf(layout.partial()), id});
  if (layout.is_partial()) {
    Layout finished = layout;
    finished.SetPartial({}, Reduce::kSum);
    const LayoutId cuts = Id(finished);
    facts_[id].cuts = cuts;
  }
  return id;
}

Ids Layouts::IdsOf(const Operands& tensors, size_t count) {
  Ids ids(count, kNone);
  for (size_t slot = 0; slot < std::min(count, tensors.size()); ++slot) {
    if (tensors[slot]) ids[slot] = Id(tensors[slot]->layout);
  }
  return ids;
}

LayoutId Layouts::WithPartial(LayoutId id, const AxisParts& parts, Reduce reduce) {
  if (parts.empty()) return id;
  Layout layout = pool_[id];
  for (AxisPart part : parts) layout.AddPartial(part, reduce);
  layout.MergePartial();
  return Id(layout);
}

LayoutId Layouts::Normalized(Layout layout, const TensorSpec& type) {
  TensorSpec tensor{type.shape, type.dtype, std::move(layout)};
  return Normalize(mesh_, tensor).ok() ? Id(tensor.layout) : kNone;
}

LayoutId Layouts::Without(LayoutId id, AxisSet axes, const TensorSpec& type) {
  if ((facts_[cuts(id)].axes & axes) == 0) return cuts(id);
  Layout kept;
  for (int dim = 0; dim < type.rank(); ++dim) {
    for (const Cut& cut : pool_[id].cuts(dim)) {
      if (!cut.is_axis() || (axes >> cut.axis & 1) == 0) kept.AddCut(dim, cut);
    }
  }
  return std::max(kReplicated, Normalized(std::move(kept), type));
}

LayoutId Layouts::Common(LayoutId a, LayoutId b, const TensorSpec& type) {
  if (cuts(a) == cuts(b)) return cuts(a);
  Layout common;
  for (int dim = 0; dim < type.rank(); ++dim) {
    const Cuts own = pool_[a].cuts(dim);
    const Cut* end = std::ranges::mismatch(own, pool_[b].cuts(dim)).in1;
    for (const Cut* cut = own.begin(); cut != end; ++cut) common.AddCut(dim, *cut);
  }
  return std::max(kReplicated, Normalized(std::move(common), type));
}

int64_t Layouts::Bytes(LayoutId id, const TensorSpec& type) const {
  return ShardBytes(type, pool_[id]);
}

}  // namespace spmd::planning
