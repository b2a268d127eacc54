// The ways in which a site can lay out its ports, and the menus that list them.
#pragma once

#include <deque>
#include <optional>

#include "spmd/graph/planning/sites.h"

namespace spmd::planning {

struct Port {
  LayoutId value = kNone;
  LayoutId grad = kNone;  // kNone where no gradient flows
};
using Ports = absl::InlinedVector<Port, 4>;

// An op's gradient runs on the layouts of its forward pass, so one choice settles both.
struct Choice {
  int32_t task;
  Ports ports;
  Price price;             // of the site's own work and collectives, in one trip
  AxisSet axes = 0;        // those that some tensor of the forward pass uses
  LayoutId state = kNone;  // of a parameter's optimizer state, if it is not its gradient's
};

using ChoiceId = int32_t;
// A list of choices, or of layouts, that are distinct. The first is the empty one.
using ListId = int32_t;
inline constexpr ListId kEmpty = 0;

// How `call` runs on `inputs`, which may have to move. In kGrad they end with the outputs'
// gradients. `outputs`, unless empty, are to be met if they cut what no input has.
absl::StatusOr<Ruling> Rule(const Call& call, const Layouts& layouts,
                            absl::Span<const LayoutId> inputs,
                            absl::Span<const LayoutId> outputs = {});

class Choices {
 public:
  Choices(Context& context, const Sites& sites) : context_(context), sites_(sites) { lists.Id({}); }

  const Choice& operator[](ChoiceId id) const { return choices_[id]; }

  // For ops. These give kNone if the gradient cannot run on the same layouts.

  // What the rule makes of `inputs`.
  ChoiceId Forward(int32_t task, const Ids& inputs);
  // What it needs for the outputs that are not kNone.
  ChoiceId Backward(int32_t task, const Ids& outputs);
  // `choice` for gradients that arrive, and leave, with a sum pending over the idle `parts`.
  ChoiceId PassingGradient(ChoiceId choice, const AxisParts& parts);

  // For other sites.
  ChoiceId Plain(int32_t task, const Ports& ports, Price price = {}, LayoutId state = kNone);

  // The parts of axes that `choice` uses in the forward pass.
  AxisParts BusyParts(ChoiceId choice) const;

  Pool<Ids> lists;

 private:
  void Ask(const Call& call, const Ids& inputs);
  ChoiceId FromDecision(int32_t task, const Ids& asked);
  Price PriceOfDecision(int32_t call);
  ChoiceId WithGradient(int32_t task, Ports ports, Price forward, const AxisParts& pending);

  Context& context_;
  const Sites& sites_;
  std::deque<Choice> choices_;
  std::vector<Price> forward_prices_;  // by choice
  absl::flat_hash_map<Ids, ChoiceId> by_ports_;
  absl::flat_hash_map<Ids, ChoiceId> by_question_;
  Query query_;
  Decision decision_;
};

}  // namespace spmd::planning
