// What a written-in collective asks of the layouts around it.
#pragma once

#include "absl/status/statusor.h"

#include "spmd/graph/planning/context.h"

namespace spmd::planning {

// Fails unless every collective's axes are distinct axes of the mesh.
absl::Status CheckRings(const Graph& graph, const Mesh& mesh);

// Requires CheckRings. The other axes pass through it as they are.
class Ring {
 public:
  Ring(Context& context, int32_t collective, int32_t type);

  bool reduces() const { return written_.kind <= WrittenCollective::kReduceScatter; }
  const AxisParts& parts() const { return parts_; }

  // The layouts of its operand and its result that are like `layout` on the other axes.
  LayoutId Before(LayoutId layout) const;
  LayoutId After(LayoutId layout) const;

  // Whether the collective is right for an operand that is computed in `layout`.
  bool Suits(LayoutId layout) const;
  absl::Status Mismatch(TensorId operand, LayoutId layout) const;

 private:
  LayoutId Whole(LayoutId layout) const;
  LayoutId WithRingCuts(LayoutId layout) const;

  Context& context_;
  const WrittenCollective& written_;
  const TensorSpec& type_;
  AxisParts parts_;
};

}  // namespace spmd::planning
