#include "spmd/validate/shrink_mesh.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "spmd/pieces.h"
#include "spmd/reshard/alignment.h"
#include "spmd/reshard/traffic.h"
#include "spmd/rules/resize.h"

namespace spmd {
namespace {

// The ends of all parts in use divide each axis into atoms, and no atom stays longer than a cap.
// So parts that were equal, nested or independent remain so.
class MeshMap {
 public:
  static std::optional<MeshMap> Make(const Mesh& mesh, const std::vector<Layout*>& layouts,
                                     AxisParts used, int64_t devices) {
    for (const Layout* layout : layouts) {
      for (AxisPart part : PartsOf(layout->all_cuts())) used.push_back(part);
      used.insert(used.end(), layout->partial().begin(), layout->partial().end());
    }
    MeshMap map;
    map.ends_.assign(mesh.rank(), {1});
    for (AxisPart part : used) {
      map.ends_[part.axis].insert({part.pre, part.pre * part.size, mesh.Axis(part.axis).size});
    }
    for (map.cap_ = devices; map.cap_ > 1; --map.cap_) {
      std::vector<int64_t> shape(mesh.rank());
      for (int axis = 0; axis < mesh.rank(); ++axis) shape[axis] = map.End(axis, INT32_MAX);
      if (Elements(shape) > devices) continue;
      map.mesh_ = *Mesh::Make(std::move(shape), mesh.names());
      map.shortens_ = std::ranges::any_of(used, [&](AxisPart part) { return map(part) != part; });
      return map;
    }
    return std::nullopt;
  }

  const Mesh& mesh() const { return mesh_; }
  bool shortens() const { return shortens_; }

  AxisPart operator()(AxisPart part) const {
    const int32_t pre = End(part.axis, part.pre);
    return {part.axis, pre, End(part.axis, part.pre * part.size) / pre};
  }

  CutList operator()(Cuts cuts) const {
    CutList mapped(cuts.begin(), cuts.end());
    for (Cut& cut : mapped) cut = cut.is_axis() ? Cut::By((*this)(cut.part())) : cut;
    return mapped;
  }

  void Apply(AxisParts& parts) const {
    for (AxisPart& part : parts) part = (*this)(part);
  }

  void Apply(Layout& layout) const {
    for (int dim = 0; dim < layout.cut_rank(); ++dim)
      layout.SetCuts(dim, (*this)(layout.cuts(dim)));
    AxisParts partial = layout.partial();
    Apply(partial);
    layout.SetPartial(std::move(partial), layout.reduce());
  }

 private:
  // Where `end` lies on the shortened axis. An axis whose parts do not nest keeps its length.
  int32_t End(int axis, int32_t end) const {
    const std::set<int32_t>& ends = ends_[axis];
    const auto clashes = [](int32_t a, int32_t b) { return b % a != 0; };
    if (std::ranges::adjacent_find(ends, clashes) != ends.end()) {
      return std::min(end, *ends.rbegin());
    }
    int32_t mapped = 1;
    int32_t previous = 1;
    for (auto next = ends.begin(); next != ends.end() && *next <= end; previous = *next++) {
      mapped *= std::min<int64_t>(*next / previous, cap_);
    }
    return mapped;
  }

  std::vector<std::set<int32_t>> ends_;  // by axis
  int64_t cap_ = 0;
  Mesh mesh_;
  bool shortens_ = false;
};

// `cuts` with their sized blocks scaled to `new_size`, if they keep their one spelling there.
std::optional<CutList> ScaleCuts(int64_t size, Cuts cuts, int64_t new_size) {
  CutList scaled(cuts.begin(), cuts.end());
  const int64_t common = std::gcd(size, new_size);
  for (size_t i = 0; i < SegmentCount(cuts) && size != new_size; ++i) {
    if (scaled[i].size % (size / common) != 0) return std::nullopt;
    scaled[i].size = scaled[i].size / (size / common) * (new_size / common);
  }
  CutList simplified = scaled;
  SimplifyCuts(new_size, simplified);
  return simplified == scaled ? std::optional(scaled) : std::nullopt;
}

// Whether the cuts leave only single elements, and whether they leave the last device with none.
std::pair<bool, bool> Extremes(int64_t size, Cuts cuts, const Mesh& mesh) {
  return {LargestLength(size, cuts) <= 1, HeldLength(size, cuts, mesh, mesh.size() - 1) == 0};
}

// A size, near its share of `size`, at which the same `cuts` are even on the smaller mesh. If it
// can, it keeps their extremes too.
std::optional<int64_t> FollowSize(int64_t size, const std::vector<Cuts>& cuts, const Mesh& mesh,
                                  const MeshMap& map) {
  int64_t before = 1;
  int64_t after = 1;
  for (Cuts each : cuts) {
    before = std::lcm(before, GroupSize(PartsOf(each)));
    after = std::lcm(after, GroupSize(PartsOf(map(each))));
  }
  const int64_t share = size / before * after + size % before * after / before;
  for (const bool exactly : {true, false}) {
    const auto suits = [&](int64_t candidate) {
      const auto keeps = [&](Cuts each) {
        const std::optional<CutList> scaled = ScaleCuts(size, map(each), candidate);
        return scaled && IsEven(candidate, *scaled) == IsEven(size, each) &&
               (!exactly || Extremes(candidate, *scaled, map.mesh()) == Extremes(size, each, mesh));
      };
      return candidate >= std::min<int64_t>(size, 2) && std::ranges::all_of(cuts, keeps);
    };
    for (int64_t distance = 0; distance <= after * after; ++distance) {
      if (suits(share + distance)) return share + distance;
      if (suits(share - distance)) return share - distance;
    }
    if (suits(size)) return size;
  }
  return std::nullopt;
}

std::vector<Layout*> LayoutsOf(Trial& trial) {
  std::vector<Operands*> sides = {&trial.query.inputs, &trial.query.outputs,
                                  &trial.query.output_grads};
  for (Decision* decision : {&trial.answer, trial.claim ? &*trial.claim : nullptr}) {
    if (decision == nullptr) continue;
    sides.insert(sides.end(), {&decision->inputs, &decision->outputs, &decision->output_grads,
                               &decision->input_grads});
  }
  std::vector<Layout*> layouts;
  for (Operands* side : sides) {
    for (std::optional<TensorSpec>& tensor : *side) {
      if (tensor) layouts.push_back(&tensor->layout);
    }
  }
  return layouts;
}

// The cuts of the dimensions that consist of `size` alone.
std::vector<Cuts> CutsOf(const Decision& decision, const FreeSize& size) {
  std::vector<Cuts> cuts;
  for (const FreeSize::Place& place : size.places) {
    const Operands& side = place.output ? decision.outputs : decision.inputs;
    if (place.operand >= side.size() || !side[place.operand]) continue;
    const TensorSpec& tensor = *side[place.operand];
    if (tensor.shape[place.dim] == size.value) cuts.push_back(tensor.layout.cuts(place.dim));
  }
  return cuts;
}

}  // namespace

std::optional<std::pair<Mesh, Trial>> OnSmallerMesh(const Mesh& mesh, Trial trial,
                                                    int64_t devices) {
  const std::vector<Layout*> layouts = LayoutsOf(trial);
  const std::optional<MeshMap> map = MeshMap::Make(mesh, layouts, {}, devices);
  if (!map) return std::nullopt;
  if (!map->shortens()) return std::pair(map->mesh(), std::move(trial));

  const absl::StatusOr<std::vector<FreeSize>> sizes = FreeSizes(trial.query);
  if (!sizes.ok()) return std::nullopt;
  std::vector<int64_t> same;
  std::vector<int64_t> following;
  for (const FreeSize& size : *sizes) {
    same.push_back(size.value);
    following.push_back(
        FollowSize(size.value, CutsOf(trial.decision(), size), mesh, *map).value_or(size.value));
  }
  for (Layout* layout : layouts) map->Apply(*layout);
  std::optional<Trial> moved = AtSizes(trial, following, ScaleCuts);
  if (!moved) moved = AtSizes(trial, same, ScaleCuts);
  if (!moved) return std::nullopt;
  return std::pair(map->mesh(), *std::move(moved));
}

std::optional<std::pair<Mesh, Transition>> OnSmallerMesh(const Mesh& mesh, Transition transition,
                                                         int64_t devices) {
  std::vector<Layout*> layouts = {&transition.from.layout, &transition.to};
  AxisParts axes;
  for (Step& step : transition.plan.steps) {
    layouts.push_back(&step.to);
    axes.insert(axes.end(), step.axes.begin(), step.axes.end());
  }
  const std::optional<MeshMap> map = MeshMap::Make(mesh, layouts, std::move(axes), devices);
  if (!map) return std::nullopt;
  if (!map->shortens()) return std::pair(map->mesh(), std::move(transition));

  const Shape before = transition.from.shape;
  Shape& shape = transition.from.shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::vector<Cuts> cuts;
    cuts.reserve(layouts.size());
    for (const Layout* layout : layouts) cuts.push_back(layout->cuts(dim));
    const std::optional<int64_t> size = FollowSize(shape[dim], cuts, mesh, *map);
    if (!size) return std::nullopt;
    shape[dim] = *size;
  }
  for (Layout* layout : layouts) {
    map->Apply(*layout);
    for (int dim = 0; dim < layout->cut_rank(); ++dim) {
      layout->SetCuts(dim, *ScaleCuts(before[dim], layout->cuts(dim), shape[dim]));
    }
  }
  const Layout* from = &transition.from.layout;
  for (Step& step : transition.plan.steps) {
    map->Apply(step.axes);
    step.bytes = StepBytes(transition.from, {map->mesh(), *std::exchange(from, &step.to)}, step,
                           map->mesh());
  }
  return std::pair(map->mesh(), std::move(transition));
}

}  // namespace spmd
