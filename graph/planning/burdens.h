// What each choice adds to a step beyond its own op: the update that it implies, and memory.
#pragma once

#include <vector>

#include "spmd/graph/planning/problem.h"

namespace spmd::planning {

// The memory that is charged for.
enum class Charged : uint8_t {
  // What is surely held when the backward pass starts: sources, parameters' gradients, and the
  // activations that gradients read. Their sum is at most a plan's peak, so bounds may rest on it.
  kHeld,
  // Also every operand and result. That overstates the peak, but steers away from large
  // temporaries.
  kTouched,
};

class Burdens {
 public:
  Burdens(Menus& menus, const Problem& problem);

  // By site, each choice's seconds plus `rate` for each of its bytes. They last until the next
  // call.
  std::vector<const Table*> Costs(double rate, Charged charged);
  double Bytes(absl::Span<const int32_t> picks, Charged charged) const;

 private:
  // By choice.
  struct Burden {
    Table seconds;
    Table held;
    Table touched;
    Table costs;
  };

  // A node of the update that works on one parameter, and the slots that have its shape.
  struct UpdateOp {
    int32_t call;
    Ids slots;
  };

  void FindUpdates();
  double UpdateSeconds(TensorId parameter, Port port);
  double SourceBytes(TensorId source, Port port) const;
  Burden Make(int32_t site, const Table& seconds, const Ids& saved);

  Menus& menus_;
  Context& context_;
  absl::flat_hash_map<TensorId, std::vector<UpdateOp>> updates_;
  absl::flat_hash_map<TensorId, TensorIds> states_;
  std::vector<Burden> burdens_;
  std::vector<int32_t> burden_of_;  // by site
};

}  // namespace spmd::planning
