#include "spmd/rules/meaning/gradient.h"

#include <numbers>

namespace spmd {
namespace {

// The gradient for argument `arg` of y = function(args), given y's gradient `g`; none if it is 0.
Value MapGradient(Function function, int arg, absl::Span<const Value> args, Value y, Value g) {
  const Value a = args[0];
  const Value b = args[args.size() > 1 ? 1 : 0];
  const bool first = arg == 0;
  switch (function) {
    case Function::kCopy:
    case Function::kAdd:
      return g;
    case Function::kNegate:
      return -g;
    case Function::kAbs:
      return g * Where(a < 0, -1, 0 < a);
    case Function::kExp:
      return g * y;
    case Function::kExpm1:
      return g * (y + 1);
    case Function::kLog:
      return g / a;
    case Function::kLog1p:
      return g / (a + 1);
    case Function::kLog2:
      return g / (a * std::numbers::ln2);
    case Function::kLog10:
      return g / (a * std::numbers::ln10);
    case Function::kSqrt:
      return g / (2 * y);
    case Function::kSin:
      return g * Apply(Function::kCos, a);
    case Function::kCos:
      return -g * Apply(Function::kSin, a);
    case Function::kTan:
      return g * (1 + y * y);
    case Function::kAsin:
    case Function::kAcos:
      return (function == Function::kAsin ? g : -g) / Apply(Function::kSqrt, (1 - a) * (1 + a));
    case Function::kSinh:
      return g * Apply(Function::kCosh, a);
    case Function::kCosh:
      return g * Apply(Function::kSinh, a);
    case Function::kTanh:
      return g * (1 - y * y);
    case Function::kAsinh:
      return g / Apply(Function::kCosh, y);
    case Function::kAcosh:
      return g / Apply(Function::kSinh, y);
    case Function::kAtanh:
      return g / ((1 - a) * (1 + a));
    case Function::kSigmoid:
      return g * (y * (1 - y));
    case Function::kErf:
      return g * (2 * std::numbers::inv_sqrtpi * Apply(Function::kExp, -(a * a)));
    case Function::kErfinv:
      return g * (Apply(Function::kExp, y * y) / (2 * std::numbers::inv_sqrtpi));
    case Function::kLgamma:
      return g * Apply(Function::kDigamma, a);
    case Function::kDigamma:
      return g * Apply(Function::kTrigamma, a);
    case Function::kSubtract:
      return first ? g : -g;
    case Function::kMultiply:
      return g * (first ? b : a);
    case Function::kDivide:
      return first ? g / b : -g * (y / b);
    case Function::kRemainder:
      return first ? g : -g * Apply(Function::kFloorDivide, a, b);
    case Function::kPow:
      return first ? g * Where(Equal(b, 0), 0, b * Apply(Function::kPow, a, b - 1))
                   : g * Where(Equal(a, 0), 0, y * Apply(Function::kLog, a));
    case Function::kAtan2:
      return g * ((first ? b : -a) / (a * a + b * b));
    case Function::kMaximum:
    case Function::kMinimum:
      return g * Where(Equal(a, b), 0.5, Equal(args[arg], y));
    case Function::kWhere:
      if (first) return {};
      return arg == 1 ? Where(a, g, 0) : Where(a, 0, g);
    case Function::kTrigamma:  // refused by the caller
    case Function::kFloor:
    case Function::kRound:
    case Function::kFloorDivide:
    case Function::kEqual:
    case Function::kLess:
    case Function::kLessEqual:
    case Function::kAnd:
    case Function::kOr:
    case Function::kBitAnd:
    case Function::kBitOr:
    case Function::kBitXor:
    case Function::kUniform:
    case Function::kPoisson:
      break;
  }
  return {};
}

// The gradient of the reduction or scatter y for its terms x. Equal extremes share it, and a
// product's is the product of the others, zeros included.
Value FoldGradient(const Node& node, absl::Span<const Value> args, Value y, Value g) {
  const Value x = args[0];
  const bool scatters = node.primitive == Primitive::kScatter;
  const auto fold = [&](Reduce reduce, Value terms) {
    return scatters ? Scatter(reduce, terms, args[1], node.along, node.folded)
                    : Fold(reduce, terms, node.folded);
  };
  const auto for_term = [&](Value total) {
    return scatters ? Take(total, node.along, args[1]) : total;
  };
  if (node.reduce == Reduce::kSum) return for_term(g);
  if (node.reduce != Reduce::kProd) {
    const Value hit = Cast(Equal(x, for_term(y)), x.dtype());
    return hit * for_term(g / fold(Reduce::kSum, hit));
  }
  const Value zero = Equal(x, 0);
  const Value nonzero = Where(zero, 1, x);
  const Value zeros = fold(Reduce::kSum, Cast(zero, x.dtype()));
  const Value product = g * fold(Reduce::kProd, nonzero);
  const auto with_zeros = [&](int count) {
    return for_term(Where(Equal(zeros, count), product, 0));
  };
  return Where(zero, with_zeros(1), with_zeros(0) / nonzero);
}

// A running extreme's gradient goes to the element that last met it.
Value ScanGradient(const Node& node, Value y, Value g) {
  if (node.reduce == Reduce::kSum) {
    return Scan(Reduce::kSum, g, node.along, !node.reversed, node.exclusive);
  }
  const Value records = LatestRecords(y);
  return y.formula->Add({.dtype = g.dtype(),
                         .loops = node.loops,
                         .args = {g.id, records.id},
                         .primitive = Primitive::kScatter,
                         .along = node.along,
                         .folded = node.along,
                         .records = true});
}

class Differentiator {
 public:
  Differentiator(Formula& formula, absl::Span<const Value> inputs)
      : formula_(formula), wanted_(formula.nodes().size()), grads_(formula.nodes().size()) {
    for (Value input : inputs) {
      if (input) wanted_[input.id] = true;
    }
    for (size_t id = 0; id < wanted_.size(); ++id) {
      const Node& node = formula.nodes()[id];
      if (node.kind == Node::kDetach || !IsFloat(node.dtype)) continue;
      for (int arg : node.args) wanted_[id] = wanted_[id] || wanted_[arg];
    }
  }

  void Accumulate(Value target, Value grad) {
    Value& sum = grads_[target.id];
    if (grad && wanted_[target.id]) sum = sum ? sum + grad : grad;
  }

  void Sweep() {
    for (int id = static_cast<int>(grads_.size()) - 1; id >= 0; --id) {
      if (!grads_[id]) continue;
      const Node node = formula_.nodes()[id];
      absl::InlinedVector<Value, 3> args;
      for (int arg : node.args) args.push_back({&formula_, arg});
      for (int arg = 0; arg < args.size(); ++arg) {
        if (wanted_[args[arg].id]) Accumulate(args[arg], Pulled(node, arg, args, {&formula_, id}));
      }
    }
  }

  Value GradientOf(Value input) const {
    return grads_[input.id] ? grads_[input.id] : formula_.Number(0, false);
  }

 private:
  // The gradient of `y` pulled back to one argument, and summed over the loops that this lacks.
  Value Pulled(const Node& node, int arg, absl::Span<const Value> args, Value y) {
    const Value g = grads_[y.id];
    const Value x = args[arg];
    if (node.kind == Node::kAlias) return Reinterpret(Arrange(g, node.loops, g.dtype()), x.loops());
    if (node.kind == Node::kExchange) {
      return Exchange(Arrange(g, node.loops, x.dtype()), args[2], args[1], node.loops[0]);
    }
    const Loops lacking = Without(formula_.LoopsToCompute(node), x.loops());
    switch (node.primitive) {
      case Primitive::kMap: {
        if (node.function == Function::kTrigamma) break;
        const Value grad = MapGradient(node.function, arg, args, y, g);
        return grad ? Fold(Reduce::kSum, grad, lacking) : grad;
      }
      case Primitive::kReduce:
        return Fold(Reduce::kSum, FoldGradient(node, args, y, g), lacking);
      case Primitive::kContract:
        return Dot(g, args[1 - arg], lacking);
      case Primitive::kGather:
        return Scatter(Reduce::kSum, g, args[1], node.along, lacking);
      case Primitive::kScatter:
        return Fold(Reduce::kSum, FoldGradient(node, args, y, g),
                    Without(Union(Without(node.loops, node.along), node.folded), x.loops()));
      case Primitive::kScan:
        return Fold(Reduce::kSum, ScanGradient(node, y, g), lacking);
      case Primitive::kIota:
      case Primitive::kArgsort:
        break;
    }
    return {};
  }

  Formula& formula_;
  std::vector<bool> wanted_;
  std::vector<Value> grads_;
};

}  // namespace

std::vector<Value> Gradients(Formula& formula, absl::Span<const Value> outputs,
                             absl::Span<const Value> output_grads, absl::Span<const Value> inputs) {
  Differentiator differentiator(formula, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) differentiator.Accumulate(outputs[i], output_grads[i]);
  }
  differentiator.Sweep();
  std::vector<Value> grads;
  for (Value input : inputs) grads.push_back(input ? differentiator.GradientOf(input) : input);
  return grads;
}

std::vector<Value> Differentiate(Trace& trace, std::vector<Value>& output_grads) {
  const Signature& signature = trace.signature;
  const Operands& given = signature.query().output_grads;
  std::vector<Value> outputs(trace.outputs.size());
  std::vector<Value> seeds(outputs.size());
  output_grads.resize(outputs.size());
  for (size_t slot = 0; slot < std::min(given.size(), outputs.size()); ++slot) {
    if (!given[slot] || !trace.outputs[slot]) continue;
    const Loops& loops = trace.output_loops[slot];
    const DType dtype = WorkingType(signature.outputs[slot].dtype);
    output_grads[slot] = trace.formula.Argument(given[slot]->dtype, loops);
    seeds[slot] = Cast(output_grads[slot], dtype);
    outputs[slot] = Arrange(trace.outputs[slot], loops, dtype);
  }
  std::vector<Value> inputs = trace.arguments;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!signature.HasGradient(signature.inputs[slot])) inputs[slot] = {};
  }
  return Gradients(trace.formula, outputs, seeds, inputs);
}

}  // namespace spmd
