#include "spmd/rules/workload.h"

#include <algorithm>
#include <vector>

#include "spmd/rules/meaning/gradient.h"
#include "spmd/rules/op.h"

namespace spmd {
namespace {

bool OnlyRenames(const Node& node) {
  const bool copy = node.primitive == Primitive::kMap && node.function == Function::kCopy;
  return node.kind == Node::kArgument || node.kind == Node::kAlias || node.kind == Node::kDetach ||
         (node.kind == Node::kCompute && copy);
}

}  // namespace

Workload WorkloadOf(const Query& query, const Operands& results) {
  Workload workload;
  workload.reads.assign(query.inputs.size(), true);
  Signature signature;
  if (!query.op->has_meaning() || !signature.Bind(query).ok()) return workload;
  Trace trace(signature);
  if (!trace.Run().ok()) return workload;
  const bool grad = query.direction == Direction::kGrad;
  const std::vector<Node>& nodes = trace.formula.nodes();
  const size_t first_own = grad ? nodes.size() : 0;
  std::vector<Value> output_grads;
  const std::vector<Value> values = grad ? Differentiate(trace, output_grads) : trace.outputs;

  std::vector<bool> needed(nodes.size());
  workload.moves = signature.inputs.size() == 1;
  for (size_t slot = 0; slot < std::min(results.size(), values.size()); ++slot) {
    if (results[slot] && values[slot]) needed[values[slot].id] = true;
  }
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!needed[id]) continue;
    const Node& node = nodes[id];
    for (int arg : node.args) needed[arg] = true;
    workload.moves &= OnlyRenames(node);
    if (id < first_own || node.kind != Node::kCompute || node.primitive != Primitive::kContract)
      continue;
    double products = 2;
    for (int loop : trace.formula.LoopsToCompute(node)) {
      products *= static_cast<double>(std::max<int64_t>(trace.formula.size(loop), 0));
    }
    workload.flops += products;
  }
  for (size_t slot = 0; slot < workload.reads.size(); ++slot) {
    workload.reads[slot] =
        slot < trace.arguments.size() && trace.arguments[slot] && needed[trace.arguments[slot].id];
  }
  workload.view = workload.moves && signature.outputs[0].dtype == signature.inputs[0].dtype;
  workload.half = WorkingType(signature.dtype()) != signature.dtype();
  return workload;
}

}  // namespace spmd
