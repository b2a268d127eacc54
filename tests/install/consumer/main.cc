// Prints the layout of a product, and the collectives that make it whole.

#include <iostream>

#include "spmd/error.h"
#include "spmd/reshard/plan.h"
#include "spmd/rules/infer.h"
#include "spmd/rules/registry.h"
#include "spmd/text.h"

namespace {

absl::Status Print() {
  SPMD_ASSIGN_OR_RETURN(const spmd::Mesh mesh, spmd::ParseMesh("tp=4"));
  SPMD_ASSIGN_OR_RETURN(const spmd::Op* op, spmd::Registry::Builtin().Find("matmul"));
  SPMD_ASSIGN_OR_RETURN(const spmd::Query query,
                        spmd::ParseCall(*op, "f32[64,32@tp] f32[32@tp,48]", mesh));
  spmd::Decision decision;
  SPMD_RETURN_IF_ERROR(spmd::Infer(query, decision));
  const spmd::TensorSpec& product = *decision.outputs[0];
  SPMD_ASSIGN_OR_RETURN(const spmd::Plan plan, spmd::PlanReshard(mesh, product, spmd::Layout()));
  std::cout << spmd::ToText(product, mesh);
  for (const spmd::Step& step : plan.steps) std::cout << " " << spmd::Name(step.kind);
  std::cout << "\n";
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Print();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
