#include "spmd/graph/training.h"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "spmd/error.h"
#include "spmd/graph/backward.h"
#include "spmd/graph/branches.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// Keeps the clipping factor finite, as in PyTorch.
constexpr double kNormFloor = 1e-6;

Contents Filled(double value) {
  return {[value]() -> absl::StatusOr<Literal> { return std::vector<double>{value}; }};
}

absl::Status Check(const Training& training) {
  const auto positive = [](std::optional<double> x) { return !x || (*x > 0 && std::isfinite(*x)); };
  const auto fraction = [](double x) { return x >= 0 && x < 1; };
  if (!positive(training.clip_norm)) return Invalid("clip_norm", "must be above 0");
  if (!positive(training.loss_scale)) return Invalid("loss_scale", "must be above 0");
  if (!fraction(training.beta1) || !fraction(training.beta2)) {
    return Invalid("optimizer", "beta1 and beta2 must be at least 0 and below 1");
  }
  return absl::OkStatus();
}

class StepBuilder {
 public:
  StepBuilder(Graph model, const Training& training, const Registry& registry)
      : training_(training), outputs_(model.outputs), builder_(registry, std::move(model)) {}

  absl::StatusOr<Graph> Run() && {
    builder_.SetPhase(Phase::kBackward);
    SPMD_RETURN_IF_ERROR(AddGradients());
    builder_.SetPhase(Phase::kUpdate);
    builder_.SetScope("optimizer");
    if (training_.loss_scale) SPMD_RETURN_IF_ERROR(Unscale());
    if (training_.clip_norm) SPMD_RETURN_IF_ERROR(FindClipFactor());
    if (training_.optimizer != Optimizer::kNone) SPMD_RETURN_IF_ERROR(Update());
    return std::move(builder_).Finish(std::move(outputs_));
  }

 private:
  struct Trained {
    TensorId parameter;
    TensorId grad;                   // as the update is to use it, clipping aside
    std::vector<std::string> names;  // several if it is tied
  };

  const TensorSpec& type(TensorId tensor) const { return builder_.graph().type(tensor); }

  absl::StatusOr<TensorId> AddScalar(absl::string_view name, double value,
                                     DType dtype = DType::kFloat32) {
    return builder_.AddSource(absl::StrCat("optimizer.", name), Role::kState, {1}, dtype,
                              Filled(value));
  }

  void Replace(TensorId source, TensorId next) {
    builder_.Edit(next).replaces = source;
    outputs_.push_back(next);
  }

  absl::Status NameAfter(const Trained& trained, absl::string_view suffix, TensorId tensor) {
    for (const std::string& name : trained.names) {
      SPMD_RETURN_IF_ERROR(builder_.Name(tensor, absl::StrCat(name, suffix)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TensorId> AddSeed(TensorId loss) {
    const DType dtype = type(loss).dtype;
    if (!IsFloat(dtype)) {
      return Invalid("outputs[0]", "training needs a float here, but this is ", Name(dtype));
    }
    SPMD_ASSIGN_OR_RETURN(TensorId seed, builder_.Apply("full_like", {loss}, {{"value", 1.0}}));
    if (training_.loss_scale) {
      SPMD_ASSIGN_OR_RETURN(scale_, AddScalar("loss_scale", *training_.loss_scale));
      SPMD_ASSIGN_OR_RETURN(const TensorId scalar, builder_.Apply("squeeze", {scale_}));
      SPMD_ASSIGN_OR_RETURN(seed, builder_.Apply("multiply", {seed, scalar}));
      SPMD_ASSIGN_OR_RETURN(seed, Cast(seed, dtype));
    }
    builder_.Edit(seed).primal = loss;
    return seed;
  }

  absl::Status AddGradients() {
    SPMD_ASSIGN_OR_RETURN(const TensorId seed, AddSeed(outputs_[0]));
    SPMD_ASSIGN_OR_RETURN(const std::vector<TensorId> grads,
                          AddBackwardPass(outputs_[0], seed, builder_));
    const Graph& graph = builder_.graph();
    std::vector<int32_t> places(grads.size(), kNone);
    for (TensorId t = 0; t < grads.size(); ++t) {
      if (graph.tensors[t].role != Role::kParameter || grads[t] == kNone) continue;
      places[t] = static_cast<int32_t>(trained_.size());
      trained_.push_back({t, grads[t], {graph.tensors[t].name}});
    }
    for (const auto& [name, tensor] : graph.aliases) {
      if (places[tensor] != kNone) trained_[places[tensor]].names.push_back(name);
    }
    for (const Trained& trained : trained_) {
      Tensor& grad = builder_.Edit(trained.grad);
      grad.role = Role::kGradient;
      grad.primal = trained.parameter;
      outputs_.push_back(trained.grad);
      SPMD_RETURN_IF_ERROR(NameAfter(trained, ".grad", trained.grad));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TensorId> Cast(TensorId tensor, DType dtype) {
    if (type(tensor).dtype == dtype) return tensor;
    return builder_.Apply("cast", {tensor}, {{"dtype", std::string(Name(dtype))}});
  }

  // Folds `term` into `total` by `op`, which lets a pending reduction through; so the reduction
  // over all parameters is finished once.
  absl::Status Fold(absl::string_view op, Role role, TensorId term, TensorId& total) {
    builder_.Edit(term).role = role;
    if (total != kNone) {
      SPMD_ASSIGN_OR_RETURN(term, builder_.Apply(op, {total, term}));
      builder_.Edit(term).role = role;
    }
    total = term;
    return absl::OkStatus();
  }

  absl::Status Unscale() {
    for (Trained& trained : trained_) {
      SPMD_ASSIGN_OR_RETURN(const TensorIds results,
                            builder_.Add("check_finite_and_unscale", {trained.grad, scale_}));
      trained.grad = results[0];
      SPMD_RETURN_IF_ERROR(Fold("logical_or", Role::kFoundInf, results[1], found_inf_));
    }
    SPMD_RETURN_IF_ERROR(builder_.Name(found_inf_, "optimizer.found_inf"));
    outputs_.push_back(found_inf_);
    SPMD_ASSIGN_OR_RETURN(const TensorId good, AddScalar("good_steps", 0, DType::kInt32));
    SPMD_ASSIGN_OR_RETURN(const TensorId bad, AddScalar("bad_steps", 0, DType::kInt32));
    // The op wants a tensor to clear; the update skips by itself, so it gets the scale.
    SPMD_ASSIGN_OR_RETURN(
        const TensorIds next,
        builder_.Add("update_loss_scaling", {scale_, found_inf_, scale_, good, bad}));
    Replace(scale_, next[1]);
    Replace(good, next[2]);
    Replace(bad, next[3]);
    return absl::OkStatus();
  }

  absl::Status FindClipFactor() {
    TensorId squares = kNone;
    for (const Trained& trained : trained_) {
      SPMD_ASSIGN_OR_RETURN(TensorId term,
                            Cast(trained.grad, WorkingType(type(trained.grad).dtype)));
      SPMD_ASSIGN_OR_RETURN(term, builder_.Apply("squared_l2_norm", {term}));
      SPMD_RETURN_IF_ERROR(Fold("add", Role::kNorm, term, squares));
    }
    SPMD_ASSIGN_OR_RETURN(const TensorId norm, builder_.Apply("sqrt", {squares}));
    SPMD_RETURN_IF_ERROR(builder_.Name(norm, "optimizer.grad_norm"));
    outputs_.push_back(norm);
    const double limit = *training_.clip_norm;
    SPMD_ASSIGN_OR_RETURN(
        TensorId factor,
        builder_.Apply("scale", {norm}, {{"scale", 1 / limit}, {"bias", kNormFloor / limit}}));
    SPMD_ASSIGN_OR_RETURN(factor, builder_.Apply("reciprocal", {factor}));
    SPMD_ASSIGN_OR_RETURN(factor, builder_.Apply("clip", {factor}, {{"min", 0.0}, {"max", 1.0}}));
    SPMD_ASSIGN_OR_RETURN(clip_factor_, builder_.Apply("squeeze", {factor}));
    return absl::OkStatus();
  }

  absl::Status Update() {
    SPMD_ASSIGN_OR_RETURN(rate_, AddScalar("learning_rate", training_.learning_rate));
    const bool adam = training_.optimizer == Optimizer::kAdamW;
    if (adam) {
      SPMD_ASSIGN_OR_RETURN(powers_[0], AddScalar("beta1_pow", training_.beta1));
      SPMD_ASSIGN_OR_RETURN(powers_[1], AddScalar("beta2_pow", training_.beta2));
    }
    for (Trained& trained : trained_) {
      if (clip_factor_ != kNone) {
        SPMD_ASSIGN_OR_RETURN(trained.grad,
                              builder_.Apply("multiply", {trained.grad, clip_factor_}));
      }
      SPMD_RETURN_IF_ERROR(adam ? AddAdamW(trained) : AddSgd(trained));
    }
    return absl::OkStatus();
  }

  absl::Status AddSgd(const Trained& trained) {
    SPMD_ASSIGN_OR_RETURN(TensorId next,
                          builder_.Apply("sgd", {trained.parameter, rate_, trained.grad}));
    if (found_inf_ != kNone) {
      SPMD_ASSIGN_OR_RETURN(const TensorId skip, builder_.Apply("squeeze", {found_inf_}));
      SPMD_ASSIGN_OR_RETURN(next, builder_.Apply("where", {skip, trained.parameter, next}));
    }
    Replace(trained.parameter, next);
    return absl::OkStatus();
  }

  absl::StatusOr<TensorId> AddMoment(const Trained& trained, absl::string_view suffix) {
    const TensorSpec like = type(trained.parameter);
    // Tests draw moments that are not 0, or a wrong shard of one would go unseen.
    SPMD_ASSIGN_OR_RETURN(
        const TensorId moment,
        builder_.AddSource(absl::StrCat(trained.names[0], suffix), Role::kState, like.shape,
                           WorkingType(like.dtype), {.range = {{0.5, 1}}}));
    builder_.Edit(moment).primal = trained.parameter;
    SPMD_RETURN_IF_ERROR(NameAfter(trained, suffix, moment));
    return moment;
  }

  absl::Status AddAdamW(const Trained& trained) {
    SPMD_ASSIGN_OR_RETURN(const TensorId first, AddMoment(trained, ".exp_avg"));
    SPMD_ASSIGN_OR_RETURN(const TensorId second, AddMoment(trained, ".exp_avg_sq"));
    SPMD_ASSIGN_OR_RETURN(const TensorIds next,
                          builder_.Add("adamw",
                                       {trained.parameter, trained.grad, rate_, first, second,
                                        kNone, powers_[0], powers_[1], kNone, found_inf_},
                                       {{"beta1", training_.beta1},
                                        {"beta2", training_.beta2},
                                        {"epsilon", training_.epsilon},
                                        {"coeff", training_.weight_decay},
                                        {"with_decay", true}}));
    Replace(trained.parameter, next[0]);
    Replace(first, next[1]);
    Replace(second, next[2]);
    if (&trained == &trained_.back()) {
      Replace(powers_[0], next[4]);
      Replace(powers_[1], next[5]);
    }
    return absl::OkStatus();
  }

  const Training& training_;
  std::vector<TensorId> outputs_;
  GraphBuilder builder_;
  std::vector<Trained> trained_;
  TensorId scale_ = kNone;
  TensorId found_inf_ = kNone;
  TensorId clip_factor_ = kNone;
  TensorId rate_ = kNone;
  TensorId powers_[2] = {kNone, kNone};  // of beta1 and beta2
};

}  // namespace

absl::StatusOr<Graph> TrainingStep(Graph model, const Training& training,
                                   const Registry& registry) {
  SPMD_RETURN_IF_ERROR(Check(training));
  SPMD_ASSIGN_OR_RETURN(model, SelectBetweenBranches(std::move(model), registry));
  return StepBuilder(std::move(model), training, registry).Run();
}

}  // namespace spmd
