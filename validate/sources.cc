#include "spmd/validate/sources.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/rules/lower.h"
#include "spmd/validate/fragment.h"
#include "spmd/validate/shards.h"

namespace spmd {
namespace {

using Pool = std::vector<int64_t>;

bool IsInteger(DType dtype) { return dtype != DType::kBool && !IsFloat(dtype); }

absl::StatusOr<Buffer> BufferOf(const Literal& literal, const TensorSpec& type) {
  const int64_t count = Elements(type.shape);
  const int64_t given = std::visit([](const auto& list) { return std::ssize(list); }, literal);
  if (given != count && given != 1) {
    return Invalid("", "has ", given, " elements, but the tensor has ", count);
  }
  Buffer buffer(type.dtype, count);
  for (int64_t i = 0; i < count; ++i) {
    if (const auto* integers = std::get_if<Pool>(&literal)) {
      buffer.SetInteger(i, (*integers)[i % given]);
    } else {
      buffer.Set(i, std::get<std::vector<double>>(literal)[i % given]);
    }
  }
  return buffer;
}

// Values that the op's spec makes for the input at `slot`, `count` of them if that is quick. There
// are none if the op takes any.
absl::StatusOr<Pool> AcceptedBy(const Query& query, size_t slot, int64_t count, Random& random) {
  constexpr int kMostRuns = 32;
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeBackend());
  Pool pool;
  for (int run = 0; run < kMostRuns && std::ssize(pool) < count; ++run) {
    Program program;
    DeviceProgram& device = program.devices.emplace_back();
    const std::vector<ValueId> raw = AddInputs(query.inputs, device);
    SPMD_ASSIGN_OR_RETURN(const std::vector<ValueId> made,
                          LowerSamples(query, raw, random.Below(1 << 24), device));
    if (made[slot] == raw[slot]) break;
    device.outputs = {made[slot]};
    Prune(device);
    ProgramInputs inputs(1);
    for (const std::optional<TensorSpec>& input : query.inputs) {
      if (!input) continue;
      const int64_t elements = Elements(input->shape);
      inputs[0].push_back(IsFloat(input->dtype) ? Buffer(input->dtype, elements)
                                                : Draw(input->dtype, elements, random));
    }
    SPMD_ASSIGN_OR_RETURN(const RunResult result, cpu->Run(program, inputs));
    const Buffer& values = result.devices[0].outputs[0];
    for (int64_t i = 0; i < values.size(); ++i) pool.push_back(values.GetInteger(i));
  }
  return pool;
}

// Keeps of both pools the one that ends lower, without what lies below the other.
void Narrow(Pool& pool, Pool other) {
  if (other.empty()) return;
  if (pool.empty() || std::ranges::max(other) < std::ranges::max(pool)) std::swap(pool, other);
  if (other.empty()) return;
  const int64_t least = std::ranges::min(other);
  std::erase_if(pool, [&](int64_t value) { return value < 0 && value < least; });
}

// Values for the integer `source` that suit every op which it reaches as an integer. Arithmetic on
// the way can still take them out of range.
absl::StatusOr<Pool> PoolFor(const Graph& graph, TensorId source, Random& random) {
  constexpr int64_t kLeastCount = 64;  // enough to tell how far a range goes
  const int64_t count = std::max(Elements(graph.type(source).shape), kLeastCount);
  std::vector<bool> reached(graph.tensors.size());
  reached[source] = true;
  std::vector<std::pair<int32_t, size_t>> asked;
  Pool pool;
  for (const GraphNode& node : graph.nodes) {
    for (size_t slot = 0; slot < node.inputs.size() && node.kind != GraphNode::kGradient; ++slot) {
      if (node.inputs[slot] == kNone || !reached[node.inputs[slot]]) continue;
      for (TensorId output : node.outputs) {
        if (output != kNone && IsInteger(graph.type(output).dtype)) reached[output] = true;
      }
      const std::pair use = {node.call, slot};
      if (node.kind != GraphNode::kCall || std::ranges::contains(asked, use)) continue;
      asked.push_back(use);
      SPMD_ASSIGN_OR_RETURN(Pool accepted,
                            AcceptedBy(graph.calls[node.call].query, slot, count, random));
      Narrow(pool, std::move(accepted));
    }
  }
  return pool;
}

// A source whose values are drawn.
struct Drawn {
  TensorId tensor;
  std::optional<std::pair<double, double>> range;
  Pool pool;
  int64_t limit = 0;  // if not 0, values from the pool are brought below it
};

// Weights are scaled by a bound on their fan-in, whichever way round they are stored. A buffer is
// often a variance, so it is positive; and so is everything in a `tame` draw.
std::pair<double, double> FloatRange(const Tensor& tensor, const Shape& shape, bool tame) {
  double reach = 1;
  if (tensor.role != Role::kInput && shape.size() > 1 && Elements(shape) > 0) {
    reach = std::sqrt(3.0 / static_cast<double>(std::max(shape[0], Elements(shape) / shape[0])));
  } else if (tensor.role == Role::kBuffer) {
    return {0.5, 1.5};
  }
  return tame ? std::pair(reach / 8, reach / 2) : std::pair(-reach, reach);
}

// An integer that no op restricts may be a mask, so it is 0 or 1. Each row starts with a 1, which
// leaves every query of a causal attention something to attend to.
Buffer DrawSource(const Graph& graph, const Drawn& drawn, bool tame, Random& random) {
  const TensorSpec& type = graph.type(drawn.tensor);
  Buffer values(type.dtype, Elements(type.shape));
  const auto [low, high] =
      drawn.range.value_or(FloatRange(graph.tensors[drawn.tensor], type.shape, tame));
  for (int64_t i = 0; i < values.size(); ++i) {
    if (IsFloat(type.dtype)) {
      values.Set(i, random.Real(low, high));
    } else if (drawn.range) {
      values.Set(i, std::floor(random.Real(low, high)));
    } else if (drawn.pool.empty() || drawn.limit == 2) {
      const bool starts_row = type.rank() > 0 && i % type.shape.back() == 0;
      values.Set(i, tame || starts_row || !random.OneIn(4) ? 1 : 0);
    } else {
      const int64_t value = tame ? random.Pick(drawn.pool) : drawn.pool[i % drawn.pool.size()];
      values.SetInteger(i, drawn.limit == 0 ? value : Remainder(value, drawn.limit));
    }
  }
  return values;
}

class Chooser {
 public:
  Chooser(const Graph& graph, Random& random, TrySources run)
      : graph_(graph), random_(random), run_(run), values_(graph.tensors.size()) {}

  absl::StatusOr<Values> Run(const absl::flat_hash_map<std::string, Literal>& given) && {
    SPMD_RETURN_IF_ERROR(TakeGiven(given));
    SPMD_RETURN_IF_ERROR(TakeContents());
    if (drawn_.empty()) return std::move(values_);
    absl::StatusOr<bool> numbers = DrawAll(false);
    if (absl::IsOutOfRange(numbers.status())) numbers = LimitIndices();
    SPMD_RETURN_IF_ERROR(numbers.status());
    if (*numbers) return std::move(values_);
    Values first = values_;
    return DrawAll(true).value_or(false) ? std::move(values_) : std::move(first);
  }

 private:
  absl::Status TakeGiven(const absl::flat_hash_map<std::string, Literal>& given) {
    absl::flat_hash_map<std::string, TensorId> sources;
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      if (IsSource(graph_.tensors[t].role)) sources.emplace(graph_.tensors[t].name, t);
    }
    for (const auto& [name, tensor] : graph_.aliases) {
      if (IsSource(graph_.tensors[tensor].role)) sources.emplace(name, tensor);
    }
    for (const auto& [name, literal] : given) {
      if (const auto found = sources.find(name); found != sources.end()) {
        SPMD_RETURN_IF_ERROR(
            Within(absl::StrCat("values[\"", name, "\"]"), Take(found->second, literal)));
        continue;
      }
      std::vector<std::string> known;
      for (const auto& source : sources) known.push_back(source.first);
      std::ranges::sort(known);
      return InvalidAt("values", UnknownName("source", name, known));
    }
    return absl::OkStatus();
  }

  absl::Status Take(TensorId tensor, const Literal& literal) {
    SPMD_ASSIGN_OR_RETURN(values_[tensor], BufferOf(literal, graph_.type(tensor)));
    return absl::OkStatus();
  }

  absl::Status TakeContents() {
    absl::flat_hash_map<TensorId, std::optional<std::pair<double, double>>> ranges;
    for (const auto& [tensor, contents] : graph_.contents) {
      ranges[tensor] = contents.range;
      if (values_[tensor] || !contents.read) continue;
      SPMD_ASSIGN_OR_RETURN(const Literal literal, contents.read());
      SPMD_RETURN_IF_ERROR(Within(NameOf(graph_, tensor), Take(tensor, literal)));
    }
    for (TensorId t = 0; t < graph_.tensors.size(); ++t) {
      if (values_[t] || !IsSource(graph_.tensors[t].role)) continue;
      Drawn& drawn = drawn_.emplace_back(Drawn{t, ranges[t]});
      if (drawn.range || !IsInteger(graph_.type(t).dtype)) continue;
      SPMD_ASSIGN_OR_RETURN(drawn.pool, PoolFor(graph_, t, random_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> DrawAll(bool tame) {
    for (const Drawn& drawn : drawn_) {
      values_[drawn.tensor] = DrawSource(graph_, drawn, tame, random_);
    }
    return run_(values_);
  }

  // Starts from indices that are all 0. Then each source in turn gets its range back, halved until
  // the graph runs.
  absl::StatusOr<bool> LimitIndices() {
    for (Drawn& drawn : drawn_) drawn.limit = 1;
    absl::StatusOr<bool> numbers = DrawAll(false);
    for (Drawn& drawn : drawn_) {
      if (!numbers.ok() || drawn.pool.empty()) continue;
      int64_t limit = std::max<int64_t>(std::ranges::max(drawn.pool), 0) + 1;
      for (drawn.limit = 0;; drawn.limit = limit = CeilDiv(limit, 2)) {
        values_[drawn.tensor] = DrawSource(graph_, drawn, false, random_);
        numbers = run_(values_);
        if (!absl::IsOutOfRange(numbers.status()) || drawn.limit == 1) break;
      }
    }
    return numbers;
  }

  const Graph& graph_;
  Random& random_;
  TrySources run_;
  Values values_;
  std::vector<Drawn> drawn_;
};

}  // namespace

absl::StatusOr<Values> ChooseSources(const Graph& graph,
                                     const absl::flat_hash_map<std::string, Literal>& given,
                                     Random& random, TrySources run) {
  return Chooser(graph, random, run).Run(given);
}

}  // namespace spmd
