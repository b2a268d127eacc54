#include "spmd/validate/check.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "spmd/error.h"
#include "spmd/rules/examples.h"
#include "spmd/validate/minimize.h"
#include "spmd/validate/op.h"
#include "spmd/validate/parallel.h"
#include "spmd/validate/reference.h"

namespace spmd {
namespace {

// An op's work is split in parts, so that a single op also fills the cores. The first part tries
// its strategies and looks for misses, and the others share its random cases.
constexpr int64_t kRandomParts = 16;
constexpr int64_t kParts = 1 + kRandomParts;

// Why the answer to `request` is wrong; empty if it is right, or the op refuses the request.
std::string FaultOf(const Case& request, const ValidateOptions& options, Backend& backend,
                    bool& inconclusive) {
  const absl::StatusOr<Verdict> verdict = ValidateOp(request.query, request.mesh, backend, options);
  inconclusive = verdict.ok() && verdict->inconclusive;
  if (verdict.ok()) return inconclusive ? "" : verdict->failure;
  Decision decision;
  return Infer(request.query, decision).ok() ? std::string(verdict.status().message()) : "";
}

void Try(const Case& request, ValidateOptions options, Backend& backend, Findings& findings) {
  bool inconclusive = false;
  std::string reason = FaultOf(request, options, backend, inconclusive);
  findings.inconclusive += inconclusive ? 1 : 0;
  if (reason.empty()) return;
  options.draws = ValidateOptions().draws;
  Case least = Minimized(request, [&](const Case& simpler) {
    std::string fault = FaultOf(simpler, options, backend, inconclusive);
    if (fault.empty()) return false;
    reason = std::move(fault);
    return true;
  });
  findings.wrong = {std::move(least), options.seed, std::move(reason)};
}

// Every part starts from the examples, and runs each many times.
absl::Status CheckExampleSizes(const Op& op) {
  constexpr int64_t kMostWork = 1 << 23;
  SPMD_ASSIGN_OR_RETURN(const std::vector<Query> calls, ExampleCalls(op));
  if (calls.empty()) return Invalid("examples", "needs at least one, to start from");
  for (size_t i = 0; i < calls.size(); ++i) {
    const Query call = WithRoomySizes(calls[i], 1);
    Decision decision;
    SPMD_RETURN_IF_ERROR(Infer(call, decision));
    SPMD_ASSIGN_OR_RETURN(const RunSize size, ReferenceSize(call));
    if (size.work + HeldElements(decision) <= kMostWork) continue;
    return Invalid(Indexed("examples", i), "takes more than ", kMostWork,
                   " steps to run; use smaller sizes, such as 4 to 8");
  }
  return absl::OkStatus();
}

void SortMisses(const Op& op, std::vector<Miss> misses, Findings& findings) {
  for (const KnownMiss& known : op.known_misses()) {
    const auto found = [&](std::optional<Reduce> kind) {
      const KnownMiss one{.kinds = {kind}, .operands = known.operands};
      return std::ranges::any_of(misses, [&](const Miss& miss) { return miss.IsStatedBy(one); });
    };
    if (!std::ranges::all_of(known.kinds, found)) findings.stale.push_back(known.text);
  }
  findings.stated = static_cast<int64_t>(std::erase_if(misses, [&](const Miss& miss) {
    return std::ranges::any_of(op.known_misses(),
                               [&](const KnownMiss& known) { return miss.IsStatedBy(known); });
  }));
  findings.missed = std::move(misses);
}

absl::StatusOr<Findings> CheckExamples(const Op& op, const CheckOptions& options,
                                       Backend& backend) {
  Findings findings;
  SPMD_ASSIGN_OR_RETURN(const std::vector<Case> cases, StrategyCases(op));
  for (const Case& request : cases) {
    SPMD_RETURN_IF_ERROR(options.poll());
    Try(request, {.seed = findings.strategies++, .draws = 2}, backend, findings);
    if (findings.wrong) return findings;
  }
  SPMD_ASSIGN_OR_RETURN(std::vector<Miss> misses, FindMisses(op, backend));
  SortMisses(op, std::move(misses), findings);
  return findings;
}

absl::StatusOr<Findings> CheckRandomCases(const Op& op, int64_t part, const CheckOptions& options,
                                          Backend& backend) {
  Findings findings;
  for (int64_t index = part; index < options.cases && !findings.wrong; index += kRandomParts) {
    SPMD_RETURN_IF_ERROR(options.poll());
    SPMD_ASSIGN_OR_RETURN(const Case request, RandomCase(op, options.seed, index));
    Try(request, {.seed = index, .draws = 1}, backend, findings);
    ++findings.cases;
  }
  return findings;
}

absl::StatusOr<Findings> CheckPart(const Op& op, int64_t part, const CheckOptions& options) {
  if (!op.has_meaning()) return Findings{.skipped = true};
  SPMD_RETURN_IF_ERROR(CheckExampleSizes(op));
  SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, MakeBackend());
  return part == 0 ? CheckExamples(op, options, *backend)
                   : CheckRandomCases(op, part - 1, options, *backend);
}

absl::StatusOr<Findings> Merged(const Op& op, absl::Span<absl::StatusOr<Findings>> parts) {
  for (const absl::StatusOr<Findings>& part : parts) {
    SPMD_RETURN_IF_ERROR(Within(op.name(), part.status()));
  }
  Findings findings = *std::move(parts[0]);
  for (absl::StatusOr<Findings>& part : parts.subspan(1)) {
    findings.cases += part->cases;
    findings.inconclusive += part->inconclusive;
    if (!findings.wrong) findings.wrong = std::move(part->wrong);
  }
  if (!findings.wrong && findings.inconclusive > (findings.strategies + findings.cases) / 2) {
    return Invalid(op.name() + ".samples", "most runs give only NaN, and so show nothing; make ",
                   "the test inputs ones that the op accepts");
  }
  return findings;
}

}  // namespace

std::vector<absl::StatusOr<Findings>> CheckOps(absl::Span<const Op* const> ops,
                                               const CheckOptions& options) {
  std::vector<absl::StatusOr<Findings>> parts(ops.size() * kParts);
  InParallel(std::ssize(parts), options.threads,
             [&](int64_t i, bool) { parts[i] = CheckPart(*ops[i / kParts], i % kParts, options); });

  std::vector<absl::StatusOr<Findings>> findings;
  findings.reserve(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    findings.push_back(Merged(*ops[i], absl::MakeSpan(parts).subspan(i * kParts, kParts)));
  }
  return findings;
}

}  // namespace spmd
