// How one site's menu grows from what its neighbours offer and wish.
#pragma once

#include <optional>

#include "spmd/graph/planning/all_strategies.h"

namespace spmd::planning {

enum class Breadth : uint8_t {
  kAnnotated,  // what the annotations lead to
  kAll,        // every strategy, for a search
};

// Each function takes a list of layouts for each input, or each output, and adds to `menu`.
class Proposals {
 public:
  Proposals(Menus& menus, Breadth breadth);

  // What the cuts on offer lead to, and on a conflict each way to settle it.
  void FollowCuts(int32_t task, absl::Span<const ListId> offered, Ids& menu);
  // Lets an idle axis make a cut that a reader wants, as early as it can.
  void Refine(int32_t task, absl::Span<const ListId> wished, Ids& menu);
  // Lets a reshard come before an op that only moves elements, where the tensor may be smaller.
  void ReshardEarlier(int32_t task, absl::Span<const ListId> wished, Ids& menu);
  // Lets a reduction that is pending on an input stay so.
  void PassPartials(int32_t task, absl::Span<const ListId> offered, Ids& menu);
  // The same for one that is pending on an output's gradient.
  void PassGradients(int32_t task, absl::Span<const ListId> wished_grads, Ids& menu);
  // For a fork: the lists are of the values offered, the values wished, and the gradients.
  void Share(int32_t task, absl::Span<const ListId> lists, Ids& menu);

 private:
  template <typename AxesOf>
  void KeepBusiest(Ids& ids, AxesOf axes_of) const;
  void FollowOp(int32_t task, absl::Span<const ListId> offered, Ids& menu);
  ChoiceId WithWeightsGathered(int32_t task, const std::vector<Ids>& options);
  void Settle(int32_t task, const Ids& inputs, Ids& found);
  void RefineOp(int32_t task, ChoiceId choice, size_t slot, LayoutId wish, Ids& menu);
  // The choice of a site that is no op, and has `layout` at every port.
  ChoiceId Laid(int32_t task, LayoutId layout);
  ChoiceId Written(int32_t task, LayoutId before, LayoutId after);
  void PreferSmallest(const Task& source, Ids& menu) const;
  AxisParts IdleParts(ChoiceId choice, LayoutId pending) const;
  // The distinct reductions that are pending in a list of layouts, as layouts with no cut.
  Ids Pending(ListId layouts);
  // Adds `choice`, unless the menu has `rounds` times as many as are allowed for cuts.
  void Add(ChoiceId choice, size_t rounds, Ids& menu) const;

  Menus& menus_;
  Choices& choices_;
  Context& context_;
  Layouts& layouts_;
  std::optional<AllStrategies> all_;  // for Breadth::kAll
  // The axes by which annotations cut inputs or activations. Leaving one idle would save traffic
  // only by having every device do all the work, so that is not proposed where it can be busy.
  AxisSet data_axes_ = 0;
  AxisSet batch_axes_ = 0;  // those that cut inputs
};

}  // namespace spmd::planning
