#include "spmd/graph/planning/sites.h"

#include <algorithm>
#include <utility>

namespace spmd::planning {
namespace {

constexpr int64_t kMaxConstantElements = 1 << 20;

class SiteFinder {
 public:
  explicit SiteFinder(Context& context)
      : context_(context),
        graph_(context.graph),
        annotated_(context.annotated.layouts),
        grad_calls_(graph_.nodes.size(), kNone),
        training_(graph_.tensors.size()) {
    found_.wire_of.assign(graph_.tensors.size(), kNone);
    found_.site_of.assign(graph_.nodes.size(), kNone);
    found_.sites.reserve(graph_.nodes.size());
    found_.wires.reserve(graph_.tensors.size());
  }

  Sites Run() && {
    NoteTraining();
    for (; node_ < graph_.nodes.size() && graph_.nodes[node_].phase == Phase::kForward; ++node_) {
      AddNode(graph_.nodes[node_]);
    }
    AddEnds();
    CountReaders();
    AddForks();
    AddLinks();
    return std::move(found_);
  }

 private:
  // What the training step says about a parameter.
  struct Trained {
    int32_t flags = 0;
    LayoutId grad = kNone;
    LayoutId state = kNone;
  };

  void NoteTraining() {
    for (const GraphNode& node : graph_.nodes) {
      if (node.kind == GraphNode::kGradient) grad_calls_[node.partner] = node.call;
    }
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      const Tensor& tensor = graph_.tensors[t];
      if (tensor.role == Role::kGradient) {
        training_[tensor.primal].flags |= Task::kHasGradient;
        training_[tensor.primal].grad = annotated_[t];
      } else if (tensor.role == Role::kState && tensor.primal != kNone) {
        Trained& trained = training_[tensor.primal];
        trained.flags |= Task::kHasState;
        if (trained.state == kNone) trained.state = annotated_[t];
        if (annotated_[t] != kNone) trained.flags |= Task::kStateIsAnnotated;
      }
    }
  }

  int32_t TypeOf(TensorId tensor) const { return graph_.tensors[tensor].type; }

  int32_t AddSite(const Task& task, decltype(Site::inputs) inputs, int32_t region) {
    found_.sites.push_back({found_.tasks.Id(task), node_, region, std::move(inputs)});
    return static_cast<int32_t>(found_.sites.size()) - 1;
  }

  void AddOutput(int32_t index, TensorId tensor, bool is_weight) {
    Site& site = found_.sites[index];
    const auto port = static_cast<int32_t>(site.inputs.size() + site.outputs.size());
    site.outputs.push_back(tensor == kNone ? kNone : static_cast<WireId>(found_.wires.size()));
    if (tensor == kNone) return;
    found_.wire_of[tensor] = site.outputs.back();
    found_.wires.push_back({.tensor = tensor,
                            .writer = {index, port},
                            .is_weight = is_weight,
                            .is_constant = (found_.task(index).flags & Task::kIsConstant) != 0});
  }

  // A source gets its site where it is first read.
  WireId WireOf(TensorId tensor) {
    if (tensor == kNone) return kNone;
    if (found_.wire_of[tensor] != kNone) return found_.wire_of[tensor];
    const Role role = graph_.tensors[tensor].role;
    const Trained& trained = training_[tensor];
    // Large buffers may be frozen weights, which are worth cutting.
    const bool constant = role == Role::kBuffer && annotated_[tensor] == kNone &&
                          Elements(graph_.type(tensor).shape) <= kMaxConstantElements;
    const Task task{.kind = Task::kSource,
                    .type = TypeOf(tensor),
                    .value = annotated_[tensor],
                    .grad = trained.grad != kNone ? trained.grad : trained.state,
                    .flags = trained.flags | (role == Role::kInput ? Task::kIsInput : 0) |
                             (constant ? Task::kIsConstant : 0)};
    AddOutput(AddSite(task, {}, 0), tensor, role != Role::kInput);
    return found_.wire_of[tensor];
  }

  void AddComputed(Task task, const GraphNode& node) {
    decltype(Site::inputs) inputs;
    bool is_weight = !node.inputs.empty() && task.kind == Task::kOp;
    bool is_constant = task.kind == Task::kOp;
    for (TensorId input : node.inputs) {
      inputs.push_back(WireOf(input));
      if (input != kNone && inputs.size() <= 32 && found_.wires[inputs.back()].is_weight)
        task.weights |= 1u << (inputs.size() - 1);
      is_constant &= input == kNone || found_.wires[inputs.back()].is_constant;
      if (input != kNone && graph_.tensors[input].role == Role::kParameter &&
          graph_.type(input).rank() > 1) {
        task.flags |= Task::kIsHeavy;
      }
      is_weight &= input == kNone || found_.wires[inputs.back()].is_weight;
    }
    if (task.kind == Task::kOp && context_.workloads[task.call].flops > 0)
      task.flags |= Task::kIsHeavy;
    if (is_constant) task.flags |= Task::kIsConstant;
    if (is_weight) task.flags |= Task::kOnWeights;
    const int32_t site = found_.site_of[node_] = AddSite(task, std::move(inputs), region_);
    for (TensorId output : node.outputs) AddOutput(site, output, is_weight);
    for (TensorId output : node.outputs) {
      if (output == kNone || annotated_[output] == kNone) continue;
      const Task pin{.kind = Task::kPin, .type = TypeOf(output), .value = annotated_[output]};
      AddOutput(AddSite(pin, {found_.wire_of[output]}, region_), output, is_weight);
    }
  }

  void AddMerge(WireId first, WireId second, TensorId merged) {
    const Task task{.kind = Task::kMerge, .type = TypeOf(merged), .value = annotated_[merged]};
    AddOutput(AddSite(task, {first, second}, region_), merged, false);
  }

  int32_t AddSink(TensorId tensor, LayoutId value) {
    return AddSite({.kind = Task::kSink, .type = TypeOf(tensor), .value = value}, {WireOf(tensor)},
                   region_);
  }

  void AddNode(const GraphNode& node) {
    switch (node.kind) {
      case GraphNode::kCollective:
        return AddComputed({Task::kWritten, node.call, kNone, TypeOf(node.inputs[0])}, node);
      case GraphNode::kLoop:
        parents_.push_back(region_);
        found_.region_trips.push_back(found_.region_trips[region_] * node.trips);
        region_ = static_cast<int32_t>(parents_.size()) - 1;
        for (size_t i = 0; i < node.inputs.size(); ++i)
          AddMerge(WireOf(node.inputs[i]), kNone, node.outputs[i]);
        return;
      case GraphNode::kRepeat:
        for (size_t i = 0; i < node.inputs.size(); ++i) {
          const WireId next = WireOf(node.inputs[i]);
          const Wire& carried = found_.wires[found_.wire_of[graph_.nodes[node.partner].outputs[i]]];
          found_.sites[carried.writer.site].inputs[1] = next;
        }
        region_ = parents_[region_];
        return;
      case GraphNode::kWhile:
      case GraphNode::kIf:
        AddSink(node.inputs[0], kReplicated);
        return;
      case GraphNode::kElse:
        return first_branches_.push_back(&node);
      case GraphNode::kEndIf:
        for (size_t i = 0; i < node.inputs.size(); ++i) {
          const WireId first = WireOf(first_branches_.back()->inputs[i]);
          AddMerge(first, WireOf(node.inputs[i]), node.outputs[i]);
        }
        return first_branches_.pop_back();
      default:
        return AddComputed({Task::kOp, node.call, grad_calls_[node_]}, node);
    }
  }

  void AddEnds() {
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      if (graph_.tensors[t].role < Role::kState) WireOf(t);
    }
    for (TensorId output : graph_.outputs) {
      const bool computed =
          found_.wire_of[output] != kNone && !IsSource(graph_.tensors[output].role);
      found_.sink_of.push_back(computed ? AddSink(output, annotated_[output]) : kNone);
    }
  }

  // Pins and written-in collectives leave a gradient as it is.
  bool PassesGradient(int32_t site) const {
    const Task::Kind kind = found_.task(site).kind;
    return kind == Task::kPin || kind == Task::kWritten;
  }

  bool GivesGradient(const Task& task, size_t port) const {
    return task.grad_call != kNone && graph_.calls[task.grad_call].results[port];
  }

  bool Saves(const Task& task, size_t port) const {
    return task.grad_call != kNone && context_.workloads[task.grad_call].reads[port];
  }

  void CountReaders() {
    for (auto index = static_cast<int32_t>(found_.sites.size()); index-- > 0;) {
      const Site& site = found_.sites[index];
      const Task& task = found_.tasks[site.task];
      for (size_t port = 0; port < site.inputs.size(); ++port) {
        if (site.inputs[port] == kNone) continue;
        Wire& wire = found_.wires[site.inputs[port]];
        ++wire.readers;
        wire.is_saved |= Saves(task, port);
        wire.grad_readers += PassesGradient(index) ? found_.wires[site.outputs[0]].grad_readers > 0
                                                   : GivesGradient(task, port);
      }
    }
  }

  void AddForks() {
    for (WireId id = 0; id < found_.wires.size(); ++id) {
      Wire& wire = found_.wires[id];
      if (wire.readers < 2) continue;
      const Site& writer = found_.sites[wire.writer.site];
      node_ = writer.node;
      const int32_t flags = wire.is_constant        ? Task::kIsConstant
                            : wire.grad_readers < 2 ? 0
                                                    : Task::kHasGradient;
      wire.fork = AddSite({.kind = Task::kFork,
                           .call = wire.grad_readers,
                           .type = TypeOf(wire.tensor),
                           .flags = flags},
                          {id}, writer.region);
    }
  }

  // Where the gradient of `wire` goes from one of its readers, or from its fork.
  End GradientEnd(const Wire* wire, bool from_fork) const {
    for (;; from_fork = false) {
      if (!from_fork && wire->grad_readers > 1) return {wire->fork, 0};
      if (!PassesGradient(wire->writer.site)) return wire->writer;
      wire = &found_.wires[found_.sites[wire->writer.site].inputs[0]];
    }
  }

  // A reshard is hoisted out of every loop that does not hold both of its ends.
  void AddLink(End from, End to, const Wire& wire, int32_t flags) {
    if (from.site == to.site) return;  // a loop carries it unchanged
    int32_t a = found_.sites[from.site].region;
    int32_t b = found_.sites[to.site].region;
    while (a != b) (a > b ? a : b) = parents_[std::max(a, b)];
    if ((flags & SiteLink::kGradient) != 0 && found_.task(from.site).kind == Task::kSource) {
      flags |= SiteLink::kReduction;
    }
    found_.links.push_back({from, to, TypeOf(wire.tensor), flags, found_.region_trips[a]});
  }

  bool IsLight(int32_t site) const {
    const Task& task = found_.task(site);
    return task.kind == Task::kOp && (task.flags & (Task::kIsHeavy | Task::kIsConstant)) == 0;
  }

  // The port of its first input that is as large as any.
  int32_t MainPort(const Site& site) const {
    const auto size = [&](WireId wire) {
      return wire == kNone ? 0 : Elements(graph_.type(found_.wires[wire].tensor).shape);
    };
    return static_cast<int32_t>(std::ranges::max_element(site.inputs, {}, size) -
                                site.inputs.begin());
  }

  void AddLinks() {
    found_.links.reserve(2 * found_.sites.size());
    for (int32_t index = 0; index < found_.sites.size(); ++index) {
      const Site& site = found_.sites[index];
      const Task& task = found_.tasks[site.task];
      const bool fork = task.kind == Task::kFork;
      for (int32_t port = 0; port < site.inputs.size(); ++port) {
        if (site.inputs[port] == kNone) continue;
        const Wire& wire = found_.wires[site.inputs[port]];
        const End from = fork || wire.fork == kNone ? wire.writer : End{wire.fork, 0};
        int32_t flags = SiteLink::kValue;
        if (!wire.is_weight && IsLight(index) && IsLight(from.site) && port == MainPort(site))
          flags |= SiteLink::kChain;
        if (wire.is_weight && (fork ? wire.is_saved : Saves(task, port)))
          flags |= SiteLink::kRegathered;
        if (fork ? wire.grad_readers > 1 : GivesGradient(task, port)) {
          const End back = GradientEnd(&wire, fork);
          if (back.site == from.site) {
            flags |= SiteLink::kGradient;
          } else {
            AddLink(back, {index, port}, wire, SiteLink::kGradient);
          }
        }
        AddLink(from, {index, port}, wire, flags);
      }
    }
  }

  Context& context_;
  const Graph& graph_;
  const std::vector<LayoutId>& annotated_;
  std::vector<int32_t> grad_calls_;  // by forward node
  std::vector<Trained> training_;    // by tensor
  Sites found_;
  int32_t node_ = 0;
  int32_t region_ = 0;
  std::vector<int32_t> parents_ = {0};  // by region
  std::vector<const GraphNode*> first_branches_;
};

}  // namespace

Sites FindSites(Context& context) { return SiteFinder(context).Run(); }

}  // namespace spmd::planning
