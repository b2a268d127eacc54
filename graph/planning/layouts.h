// Layouts by index, with what planning asks of them most.
#pragma once

#include <cstdint>
#include <vector>

#include "spmd/graph/planning/pool.h"
#include "spmd/rules/query.h"

namespace spmd::planning {

using LayoutId = int32_t;
inline constexpr LayoutId kReplicated = 0;

// A bit mask by mesh axis.
using AxisSet = uint32_t;

AxisSet AxisSetOf(absl::Span<const AxisPart> parts);

class Layouts {
 public:
  explicit Layouts(const Mesh& mesh) : mesh_(mesh) { Id({}); }

  LayoutId Id(const Layout& layout);
  // Those of the first `count` slots; kNone where there is no tensor.
  Ids IdsOf(const Operands& tensors, size_t count);
  const Layout& operator[](LayoutId id) const { return pool_[id]; }
  std::vector<Layout> All() const { return {pool_.values().begin(), pool_.values().end()}; }

  // The axes of which some part cuts the tensor or is pending.
  AxisSet axes(LayoutId id) const { return facts_[id].axes; }
  // The layout with its reduction finished.
  LayoutId cuts(LayoutId id) const { return facts_[id].cuts; }
  bool is_partial(LayoutId id) const { return cuts(id) != id; }

  // `id`, also partial over `parts`, which it must not use.
  LayoutId WithPartial(LayoutId id, const AxisParts& parts, Reduce reduce);
  // These give a layout of `type` that is not partial.
  LayoutId Without(LayoutId id, AxisSet axes, const TensorSpec& type);
  // The cuts with which both start, in each dimension.
  LayoutId Common(LayoutId a, LayoutId b, const TensorSpec& type);
  // `layout` in its one spelling for `type`; kNone if it does not suit that.
  LayoutId Normalized(Layout layout, const TensorSpec& type);

  int64_t Bytes(LayoutId id, const TensorSpec& type) const;

 private:
  struct Facts {
    AxisSet axes;
    LayoutId cuts;
  };

  const Mesh& mesh_;
  Pool<Layout> pool_;
  std::vector<Facts> facts_;
};

}  // namespace spmd::planning
