// Random graphs with random annotations: a wide mix of ops, fan-out, uneven sizes, loops and
// branches. Their values stay finite.
#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

#include "spmd/graph/builder.h"
#include "spmd/graph/spec.h"
#include "spmd/text.h"
#include "spmd/validate/sample.h"
#include "tests/status_matchers.h"

namespace spmd {

class RandomGraph {
 public:
  // A graph of about `steps` ops or small groups of them. Its first output is a scalar loss, which
  // depends on parameters. A `smooth` one is in float64, with no control flow and no op that jumps.
  static Graph Make(Random& random, int steps, bool smooth = false) {
    return RandomGraph(random, smooth).Run(steps);
  }

 private:
  using Ints = std::vector<int64_t>;

  RandomGraph(Random& random, bool smooth) : random_(random), smooth_(smooth) {}

  Graph Run(int steps) {
    const DType dtype = smooth_ ? DType::kFloat64 : AnyFloat();
    Shape shape(random_.Between(2, 3));
    for (int64_t& size : shape) size = AnySize();
    const TensorId first = Linear(Source(Role::kInput, shape, dtype));
    pool_.push_back(first);
    AddSteps(steps);
    TensorId loss = Apply("mean_all", {pool_.back()});
    for (const TensorId other : {first, random_.Pick(pool_)}) {
      const char* fold = random_.OneIn(2) ? "mean_all" : "sum";
      loss = Apply("add", {loss, Apply(fold, {random_.OneIn(2) ? Apply("sin", {other}) : other})});
    }
    std::vector<TensorId> outputs = {loss};
    if (random_.OneIn(2)) outputs.push_back(random_.Pick(pool_));
    return Ok(std::move(builder_).Finish(std::move(outputs)));
  }

  void AddSteps(int64_t count) {
    constexpr int64_t kMostElements = 4096;
    for (; count > 0; --count) {
      const TensorId made = AnyStep(random_.OneIn(3) ? random_.Pick(pool_) : pool_.back());
      if (rank(made) > 0 && rank(made) <= 4 && Elements(type(made).shape) <= kMostElements) {
        pool_.push_back(made);
      }
    }
  }

  TensorId AnyStep(TensorId x) {
    switch (random_.Below(smooth_ ? 11 : 14)) {
      case 0:
        return Unary(x);
      case 1:
      case 2:
        return Binary(x);
      case 3:
      case 4:
        return Linear(x);
      case 5:
        return Reduced(x);
      case 6:
        return Normalized(x);
      case 7:
        return Reshaped(x);
      case 8:
        return Moved(x);
      case 9:
        return Indexed(x);
      case 10:
        return Attended(x);
      case 11:
      case 12:
        return Jumpy(x);
      default:
        return depth_ < 2 ? Controlled(x) : x;
    }
  }

  TensorId Unary(TensorId x) {
    if (random_.OneIn(3)) return Apply("scale", {x}, {{"scale", -0.75}, {"bias", 0.5}});
    return Apply(OneOf({"tanh", "gelu", "silu", "sigmoid", "sin", "softsign", "assign"}), {x});
  }

  TensorId Binary(TensorId x) {
    Shape shape = type(x).shape;
    shape.erase(shape.begin(), shape.begin() + random_.Below(rank(x)));
    if (random_.OneIn(4)) random_.Pick(shape) = 1;
    const TensorId y = random_.OneIn(3) ? Parameter(shape, x) : Like(x);
    return Apply(OneOf({"add", "add", "subtract", "multiply"}), {x, y});
  }

  // Its weight is sometimes tied to an earlier one.
  TensorId Linear(TensorId x) {
    const int64_t width = type(x).shape.back();
    const bool tied = weight_ != kNone && type(weight_).shape[0] == width &&
                      type(weight_).dtype == type(x).dtype && random_.OneIn(2);
    if (!tied) weight_ = Parameter({width, AnySize()}, x);
    const TensorId product = Apply("matmul", {x, weight_});
    if (random_.OneIn(2)) return product;
    return Apply("add", {product, Parameter({type(weight_).shape[1]}, x)});
  }

  TensorId Reduced(TensorId x) {
    if (random_.OneIn(4)) return Apply("cumsum", {x}, {{"axis", AnyAxis(x)}});
    return Apply(OneOf({"sum", "mean", "logsumexp"}), {x},
                 {{"axis", Ints{AnyAxis(x)}}, {"keepdim", random_.OneIn(2)}});
  }

  TensorId Normalized(TensorId x) {
    const Shape width = {type(x).shape.back()};
    if (random_.OneIn(2)) {
      return Apply(OneOf({"softmax", "log_softmax"}), {x}, {{"axis", AnyAxis(x)}});
    }
    if (random_.OneIn(2)) return Apply("rms_norm", {x, Parameter(width, x)}, {{"epsilon", 0.01}});
    return Apply("layer_norm", {x, Parameter(width, x), Parameter(width, x)},
                 {{"begin_norm_axis", rank(x) - 1}, {"epsilon", 0.01}});
  }

  TensorId Reshaped(TensorId x) {
    const Shape shape = type(x).shape;
    Ints sizes(shape.begin(), shape.end());
    const int64_t dim = AnyAxis(x);
    if (random_.OneIn(3)) {
      std::iota(sizes.begin(), sizes.end(), 0);
      random_.Shuffle(sizes);
      return Apply("transpose", {x}, {{"perm", sizes}});
    }
    if (dim > 0 && random_.OneIn(2)) {
      sizes[dim - 1] *= sizes[dim];
      sizes.erase(sizes.begin() + dim);
    } else {
      const int64_t major = std::gcd(sizes[dim], random_.Between(2, 4));
      sizes[dim] /= major;
      sizes.insert(sizes.begin() + dim, major);
    }
    return Apply("reshape", {x}, {{"shape", sizes}});
  }

  TensorId Moved(TensorId x) {
    const int64_t axis = AnyAxis(x);
    const int64_t size = type(x).shape[axis];
    switch (random_.Below(size > 1 ? 6 : 3)) {
      case 0:
        return Apply(OneOf({"concat", "stack"}), {x, Like(x)}, {{"axis", axis}});
      case 1:
        return Apply("tile", {x}, {{"repeat_times", Ints{2, 1}}});
      case 2: {
        Ints paddings(2 * rank(x));
        random_.Pick(paddings) = random_.Between(1, 2);
        return Apply("pad", {x}, {{"paddings", paddings}});
      }
      case 3:
        return Apply("roll", {x}, {{"shifts", Ints{1}}, {"axis", Ints{axis}}});
      case 4:
        return Apply("slice", {x},
                     {{"axes", Ints{axis}}, {"starts", Ints{1}}, {"ends", Ints{size}}});
      default: {
        const TensorIds parts =
            Ok(builder_.Add("split", {x}, {{"sections", Ints{size / 2, -1}}, {"axis", axis}}));
        pool_.push_back(parts[0]);
        return parts[1];
      }
    }
  }

  TensorId Indexed(TensorId x) {
    Shape rows = type(x).shape;
    const int64_t width = std::exchange(rows.back(), 1);
    if (random_.OneIn(2)) {
      const TensorId labels = Source(Role::kInput, rows, DType::kInt64);
      return Ok(builder_.Add("cross_entropy_with_softmax", {x, labels}))[1];
    }
    rows.pop_back();
    const TensorId ids = Source(Role::kInput, rows, DType::kInt64);
    return Apply("add", {x, Apply("embedding", {ids, Parameter({AnySize(), width}, x)})});
  }

  TensorId Attended(TensorId x) {
    if (rank(x) == 4) {
      return Apply("flash_attn", {x, Like(x), Like(x)}, {{"causal", random_.OneIn(2)}});
    }
    if (rank(x) == 1) return x;
    const TensorId scores = Apply("matmul", {x, Like(x)}, {{"transpose_y", true}});
    return Apply("matmul", {Apply("softmax", {scores}), x});
  }

  // Ops whose value or gradient jumps.
  TensorId Jumpy(TensorId x) {
    const int64_t axis = AnyAxis(x);
    switch (random_.Below(7)) {
      case 0:
        return Apply(OneOf({"relu", "abs", "floor", "sign"}), {x});
      case 1:
        return Apply("maximum", {x, Like(x)});
      case 2:
        return Apply("where", {Apply("less_than", {x, Like(x)}), x, Like(x)});
      case 3:
        return Apply(OneOf({"max", "min"}), {x}, {{"axis", Ints{axis}}});
      case 4:
        return Apply("topk", {x}, {{"k", CeilDiv(type(x).shape[axis], 3)}, {"axis", axis}});
      case 5: {
        const TensorId table = Parameter({type(x).shape[axis], AnySize()}, x);
        return Apply("embedding", {Apply("argmax", {x}, {{"axis", axis}}), table});
      }
      default:
        return Apply("cast", {x}, {{"dtype", std::string(Name(AnyFloat()))}});
    }
  }

  // Runs a few steps on `x` inside a loop or a branch, and gives a result like it.
  TensorId Body(TensorId x) {
    const size_t outside = pool_.size();
    pool_.push_back(x);
    AddSteps(random_.Between(0, 3));
    const TensorId mean = Apply("cast", {Apply("mean_all", {pool_.back()})},
                                {{"dtype", std::string(Name(type(x).dtype))}});
    const TensorId result = Apply("tanh", {Apply("add", {Binary(x), mean})});
    pool_.resize(outside);
    return result;
  }

  TensorId Controlled(TensorId x) {
    builder_.StopGradients(++depth_ > 0);
    TensorId result = kNone;
    if (random_.OneIn(2)) {
      const TensorId trips = Source(Role::kInput, {}, DType::kInt32, {.range = {{0, 4}}});
      const TensorIds carried = Ok(builder_.BeginLoop({x, Apply("full_like", {trips}, kZero)}, 2));
      Ok(builder_.While(Apply("less_than", {carried[1], trips})));
      Ok(builder_.EndLoop({Body(carried[0]), Apply("scale", {carried[1]}, {{"bias", 1.0}})}));
      result = carried[0];
    } else {
      const TensorId total = Apply("sum", {x});
      Ok(builder_.If(Apply("less_than", {total, Source(Role::kInput, {}, type(total).dtype)})));
      Ok(builder_.Else({Body(x)}));
      result = Ok(builder_.EndIf({random_.OneIn(3) ? x : Body(x)}))[0];
    }
    builder_.StopGradients(--depth_ > 0);
    return Apply("add", {x, result});
  }

  TensorSpec type(TensorId x) const { return builder_.graph().type(x); }
  int64_t rank(TensorId x) const { return type(x).rank(); }

  const char* OneOf(const std::vector<const char*>& ops) { return random_.Pick(ops); }
  int64_t AnyAxis(TensorId x) { return random_.Below(rank(x)); }
  int64_t AnySize() {
    constexpr int64_t kSizes[] = {2, 3, 4, 4, 5, 6, 7, 8, 8, 12};
    return random_.Pick(kSizes);
  }
  DType AnyFloat() {
    constexpr DType kFloats[] = {DType::kFloat32, DType::kFloat32, DType::kBfloat16,
                                 DType::kFloat16};
    return random_.Pick(kFloats);
  }

  // A tensor of the type of `x`: an earlier one, perhaps `x` itself, or a new parameter.
  TensorId Like(TensorId x) {
    std::vector<TensorId> alike;
    std::ranges::copy_if(pool_, std::back_inserter(alike),
                         [&](TensorId other) { return type(other) == type(x); });
    return alike.empty() || random_.OneIn(4) ? Parameter(type(x).shape, x) : random_.Pick(alike);
  }

  TensorId Parameter(const Shape& shape, TensorId like) {
    return Source(Role::kParameter, shape, type(like).dtype);
  }

  TensorId Source(Role role, const Shape& shape, DType dtype, Contents contents = {}) {
    const std::string name = absl::StrCat(role == Role::kInput ? "x" : "w", count_++);
    return Ok(builder_.AddSource(name, role, shape, dtype, std::move(contents)));
  }

  TensorId Apply(const char* op, TensorIds inputs, const NamedAttrs& attrs = {}) {
    const TensorId result = Ok(builder_.Apply(op, std::move(inputs), attrs));
    Ok(builder_.Name(result, absl::StrCat(op, count_++)));
    return result;
  }

  inline static const NamedAttrs kZero = {{"value", 0.0}};

  Random& random_;
  const bool smooth_;
  GraphBuilder builder_;
  std::vector<TensorId> pool_;  // floats of rank 1 to 4 that can be read here
  TensorId weight_ = kNone;
  int depth_ = 0;
  int count_ = 0;
};

struct RandomRequest {
  Graph graph;
  PlanSpec spec;
  bool train = false;
};

// Annotates some sources, and fewer activations, gradients and moments, each by its own name.
inline void AnnotateRandomly(const Graph& graph, Random& random, PlanSpec& spec) {
  std::vector<bool> computed(graph.tensors.size());
  for (const GraphNode& node : graph.nodes) {
    for (TensorId output : node.outputs) {
      if (output != kNone) computed[output] = true;
    }
  }
  for (TensorId t = 0; t < graph.tensors.size(); ++t) {
    const Tensor& tensor = graph.tensors[t];
    const bool given = IsSource(tensor.role) && tensor.role != Role::kState;
    if (tensor.name.empty() || tensor.name.starts_with("optimizer.") ||
        !(computed[t] || IsSource(tensor.role)) || !random.OneIn(given ? 2 : 8)) {
      continue;
    }
    Layout layout = SampleLayout(graph.type(t), spec.mesh, random);
    if (tensor.role != Role::kInput && tensor.role != Role::kActivation) {
      layout.SetPartial({}, Reduce::kSum);
    }
    spec.shard.push_back({tensor.name, std::move(layout)});
  }
}

// What PlanGraph takes, on up to `devices`.
inline RandomRequest MakeRandomRequest(int64_t seed, int most_steps = 12, int64_t devices = 12) {
  Random random(seed);
  RandomRequest request = {RandomGraph::Make(random, random.Between(1, most_steps))};
  PlanSpec& spec = request.spec;
  spec.mesh = SampleMesh(devices, random);
  request.train = !random.OneIn(3);
  if (request.train) {
    spec.training.optimizer = static_cast<Optimizer>(random.Below(3));
    if (random.OneIn(3)) spec.training.clip_norm = 0.5;
    if (random.OneIn(3)) spec.training.loss_scale = random.OneIn(2) ? 128 : 65536;
  }
  spec.rewrite = !random.OneIn(4);
  spec.overlap = random.OneIn(2);
  if (random.OneIn(3)) spec.bucket_bytes = random.Below(512);
  AnnotateRandomly(request.train ? Ok(TrainingStep(request.graph, spec.training)) : request.graph,
                   random, spec);
  return request;
}

// The graph and the annotations, a line for each source and node.
inline std::string ToText(const RandomRequest& request) {
  const Graph& graph = request.graph;
  std::string text =
      absl::StrCat("mesh ", ToText(request.spec.mesh), request.train ? ", trained\n" : "\n");
  const auto append = [&](const TensorIds& tensors) {
    for (TensorId t : tensors) {
      if (t != kNone) absl::StrAppend(&text, NameOf(graph, t), ":", ToText(graph.type(t), {}), " ");
    }
  };
  for (const GraphNode& node : graph.nodes) {
    append(node.outputs);
    absl::StrAppend(&text, "= ", NameOf(graph, node), " ");
    append(node.inputs);
    text += '\n';
  }
  for (const Annotation& annotation : request.spec.shard) {
    const TensorSpec laid = {Shape(annotation.layout.cut_rank(), kUnknown), DType::kFloat32,
                             annotation.layout};
    absl::StrAppend(&text, "shard ", annotation.pattern, " ", ToText(laid, request.spec.mesh),
                    "\n");
  }
  return text;
}

}  // namespace spmd
