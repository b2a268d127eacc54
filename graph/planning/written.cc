#include "spmd/graph/planning/written.h"

#include <algorithm>

#include "spmd/error.h"
#include "spmd/text.h"

namespace spmd::planning {

absl::Status CheckRings(const Graph& graph, const Mesh& mesh) {
  for (const WrittenCollective& written : graph.collectives) {
    Ids axes;
    for (const std::string& name : written.axes) {
      const absl::StatusOr<int> axis = mesh.FindAxis(name);
      if (!axis.ok())
        return Invalid("mesh", "for the ring of ", written.op, ": ", ErrorCause(axis.status()));
      if (std::ranges::contains(axes, *axis))
        return Invalid("mesh", "the ring of ", written.op, " names ", name, " twice");
      axes.push_back(*axis);
    }
  }
  return absl::OkStatus();
}

Ring::Ring(Context& context, int32_t collective, int32_t type)
    : context_(context),
      written_(context.graph.collectives[collective]),
      type_(context.graph.types[type]) {
  const Mesh& mesh = context.spec.mesh;
  for (const std::string& name : written_.axes) {
    if (const AxisPart axis = mesh.Axis(*mesh.FindAxis(name)); axis.size > 1)
      parts_.push_back(axis);
  }
}

LayoutId Ring::Whole(LayoutId layout) const {
  return context_.layouts.Without(layout, AxisSetOf(parts_), type_);
}

LayoutId Ring::WithRingCuts(LayoutId layout) const {
  Layout cut = context_.layouts[Whole(layout)];
  CutList cuts(cut.cuts(written_.dim).begin(), cut.cuts(written_.dim).end());
  for (AxisPart part : parts_) cuts.push_back(Cut::By(part));
  cut.SetCuts(written_.dim, cuts);
  return std::max(kReplicated, context_.layouts.Normalized(cut, type_));
}

LayoutId Ring::Before(LayoutId layout) const {
  if (reduces())
    return context_.layouts.WithPartial(Whole(layout), parts_,
                                        ReduceOn(type_.dtype, written_.reduce));
  return written_.kind == WrittenCollective::kAllGather ? WithRingCuts(layout) : Whole(layout);
}

LayoutId Ring::After(LayoutId layout) const {
  const bool whole = written_.kind == WrittenCollective::kAllReduce ||
                     written_.kind == WrittenCollective::kAllGather;
  return whole ? Whole(layout) : WithRingCuts(layout);
}

bool Ring::Suits(LayoutId layout) const {
  if (parts_.empty() || written_.kind == WrittenCollective::kOwnSlice) return true;
  if (!reduces()) return Before(layout) == context_.layouts.cuts(layout);
  const Layout& laid = context_.layouts[layout];
  return laid.reduce() == ReduceOn(type_.dtype, written_.reduce) &&
         std::ranges::all_of(
             parts_, [&](AxisPart part) { return std::ranges::contains(laid.partial(), part); });
}

absl::Status Ring::Mismatch(TensorId operand, LayoutId layout) const {
  const Mesh& mesh = context_.spec.mesh;
  const auto text = [&](LayoutId id) {
    return ToText({type_.shape, type_.dtype, context_.layouts[id]}, mesh);
  };
  return Invalid("shard", written_.op, " over ", ToText(parts_, mesh), " needs ",
                 NameOf(context_.graph, operand), " as ", text(Before(layout)),
                 ", but these annotations make it ", text(layout),
                 ", on which the collective would give wrong values");
}

}  // namespace spmd::planning
