// What each choice adds to a step beyond its own op: the update that it implies, and memory.
#pragma once

#include <utility>
#include <vector>

#include "spmd/graph/planning/problem.h"

namespace spmd::planning {

// The memory that is charged for.
enum class Charged : uint8_t {
  // What is surely held when the backward pass starts: sources, parameters' gradients, and the
  // activations that gradients read. Their sum is at most a plan's peak, so bounds may rest on it.
  kHeld,
  // Also the operands, results and gradients of the sites at which a plan has had its peak. That
  // overstates the peak, but steers away from large temporaries.
  kAtPeaks,
};

class Burdens {
 public:
  Burdens(Menus& menus, const Problem& problem);

  // By site, each choice's seconds plus `rate` for each of its bytes. They last until the next
  // call.
  std::vector<const Table*> Costs(double rate, Charged charged);
  double Bytes(absl::Span<const int32_t> picks, Charged charged) const;
  // Notes a peak at `site`, and at its twins in other layers. Returns whether that is news.
  bool NotePeak(int32_t site) { return !std::exchange(burdens_[burden_of_[site]].has_peak, true); }

 private:
  // By choice.
  struct Burden {
    const Table& Bytes(Charged charged) const {
      return charged == Charged::kAtPeaks && has_peak ? touched : held;
    }

    Table seconds;
    Table held;
    Table touched;
    Table costs;
    bool has_peak = false;
  };

  // A node of the update that works on one parameter, and the slots that have its shape.
  struct UpdateOp {
    int32_t call;
    Ids slots;
  };

  void FindUpdates();
  LayoutId StateLayout(TensorId state, const Choice& choice) const;
  double UpdateSeconds(TensorId parameter, const Choice& choice);
  double SourceBytes(TensorId source, const Choice& choice) const;
  Burden Make(int32_t index, const Table& seconds, const Ids& saved);

  Menus& menus_;
  Context& context_;
  absl::flat_hash_map<TensorId, std::vector<UpdateOp>> updates_;
  absl::flat_hash_map<TensorId, TensorIds> states_;
  std::vector<Burden> burdens_;
  std::vector<int32_t> burden_of_;  // by site
};

}  // namespace spmd::planning
