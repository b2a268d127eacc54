// The time that ops and reshards take. Choosing and summing up both read it from here.
#pragma once

#include <optional>
#include <vector>

#include "spmd/graph/plan.h"
#include "spmd/graph/planning/layouts.h"
#include "spmd/rules/workload.h"

namespace spmd::planning {

// Seconds, by what they are spent on.
struct Price {
  double seconds() const { return traffic + latency + work; }
  bool is_free() const { return seconds() == 0; }

  Price& operator+=(Price other) {
    traffic += other.traffic;
    latency += other.latency;
    work += other.work;
    return *this;
  }

  double traffic = 0;
  double latency = 0;
  double work = 0;  // local
};

Price PriceOf(const CostModel& network, const AxisParts& axes, double bytes);

// The local work of a graph's calls.
class Workloads {
 public:
  explicit Workloads(const Graph& graph) : graph_(graph), workloads_(graph.calls.size()) {}

  const Workload& operator[](int32_t call);
  // On the busiest device, without the op's collectives.
  double Seconds(int32_t call, const Decision& decision, const DeviceModel& device);

 private:
  const Graph& graph_;
  std::vector<std::optional<Workload>> workloads_;
};

class ReshardPrices {
 public:
  struct Quote {
    Price price;
    // The bytes of the shard if the reshard is one all-reduce, which a bucket may take; else 0.
    int64_t all_reduced = 0;
    AxisSet moved = 0;  // the axes along which it communicates
  };

  ReshardPrices(const Graph& graph, const PlanSpec& spec, const Layouts& layouts)
      : graph_(graph), mesh_(spec.mesh), layouts_(layouts), options_{.cost_model = spec.network} {}

  absl::StatusOr<Transition> Plan(int32_t type, LayoutId from, LayoutId to) const;
  // A reshard that cannot be planned has a price that no other reaches.
  Quote Of(int32_t type, LayoutId from, LayoutId to);

 private:
  const Graph& graph_;
  const Mesh& mesh_;
  const Layouts& layouts_;
  ReshardOptions options_;
  absl::flat_hash_map<uint64_t, Quote> quotes_;
};

}  // namespace spmd::planning
