// The cuts that a search tries: for each mesh axis those that the op's rule lists, in every
// combination.
#pragma once

#include <vector>

#include "spmd/graph/planning/menus.h"

namespace spmd::planning {

// Axes that cut one dimension do so in the mesh's order. A layout that is spelled otherwise, as a
// packed one is, is tried wherever a neighbour has it, on meshes of up to two axes.
class AllStrategies {
 public:
  // A menu grows no further than `most` choices.
  AllStrategies(Menus& menus, size_t most);

  // These take a list of layouts for each input, and for each output.
  void AddForOp(int32_t task, absl::Span<const ListId> offered, Ids& menu);
  void AddWished(int32_t task, absl::Span<const ListId> wished, Ids& menu);
  // Also tries the optimizer's state cut further than its parameter.
  void AddForSource(int32_t task, ListId wished, Ids& menu);

 private:
  // The layouts at an op's ports under a strategy of one axis.
  using Option = Ids;

  const std::vector<std::vector<Option>>& OptionsByAxis(int32_t index);
  // `major` with the cuts of `minor` after its own; kNone if that leaves the shards too unequal.
  LayoutId Nested(LayoutId major, LayoutId minor, const TensorSpec& type);
  ChoiceId Combined(ChoiceId id, const Option& option);
  // Adds `choice`, and all that its idle axes can add to it.
  void AddExtended(ChoiceId choice, Ids& menu);
  void Adopt(int32_t task, size_t port, ListId layouts, Ids& menu);
  Ids FinerLayouts(LayoutId layout, const TensorSpec& type);

  Menus& menus_;
  Layouts& layouts_;
  size_t most_;
  bool tries_blocks_;
  absl::flat_hash_map<int32_t, std::vector<std::vector<Option>>> options_;
  absl::flat_hash_map<ChoiceId, ListId> extended_;
};

}  // namespace spmd::planning
