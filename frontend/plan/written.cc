#include "spmd/frontend/plan/written.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

#include "spmd/error.h"
#include "spmd/text.h"

namespace spmd {
namespace {

struct Spelling {
  absl::string_view op;
  WrittenCollective::Kind kind;
  Reduce reduce = Reduce::kSum;
  int dim = 0;
};

// Only the root of `reduce` may use its result, so an all-reduce can stand for it.
constexpr Spelling kSpellings[] = {
    {"all_reduce", WrittenCollective::kAllReduce},
    {"reduce", WrittenCollective::kAllReduce},
    {"c_allreduce_sum", WrittenCollective::kAllReduce},
    {"mp_allreduce_sum", WrittenCollective::kAllReduce},
    {"c_allreduce_avg", WrittenCollective::kAllReduce, Reduce::kAvg},
    {"c_allreduce_max", WrittenCollective::kAllReduce, Reduce::kMax},
    {"c_allreduce_min", WrittenCollective::kAllReduce, Reduce::kMin},
    {"c_allreduce_prod", WrittenCollective::kAllReduce, Reduce::kProd},
    {"reduce_scatter", WrittenCollective::kReduceScatter},
    {"c_reducescatter", WrittenCollective::kReduceScatter},
    {"all_gather", WrittenCollective::kAllGather},
    {"c_allgather", WrittenCollective::kAllGather},
    {"c_concat", WrittenCollective::kAllGather, Reduce::kSum, -1},
    {"c_split", WrittenCollective::kOwnSlice, Reduce::kSum, -1},
};

// In the order of phi::ReduceType, whose numbers paddle.distributed.ReduceOp shares.
constexpr Reduce kReduceTypes[] = {Reduce::kSum, Reduce::kMax, Reduce::kMin, Reduce::kProd,
                                   Reduce::kAvg, Reduce::kAny, Reduce::kAll};

// These say how a collective is launched, which changes no layout.
constexpr absl::string_view kIgnored[] = {"rank", "nranks",          "root_id",
                                          "root", "use_calc_stream", "use_model_parallel"};

absl::StatusOr<Reduce> ReduceType(const AttrValue& value) {
  if (const auto* name = std::get_if<std::string>(&value)) {
    const std::string last = absl::AsciiStrToLower(name->substr(name->find_last_of(".:") + 1));
    return ParseReduce(absl::StripPrefix(last, "kred"));
  }
  const auto* code = std::get_if<int64_t>(&value);
  if (code != nullptr && *code >= 0 && *code < std::ssize(kReduceTypes)) return kReduceTypes[*code];
  return Invalid("", "must be a name such as sum, or Paddle's number: 0 sum, 1 max, 2 min, ",
                 "3 prod, 4 avg, 5 any, 6 all");
}

absl::Status Set(const std::string& name, const AttrValue& value, std::string& ring,
                 WrittenCollective& collective) {
  const auto* integer = std::get_if<int64_t>(&value);
  const bool cuts = collective.kind != WrittenCollective::kAllReduce;
  const bool chooses_reduction = collective.op == "all_reduce" || collective.op == "reduce" ||
                                 collective.op == "reduce_scatter";
  if (name == "ring_id") {
    const auto* word = std::get_if<std::string>(&value);
    if (integer == nullptr && word == nullptr) return Invalid("", "must be a key of \"rings\"");
    ring = word != nullptr ? *word : absl::StrCat(*integer);
  } else if (name == "reduce_type" && chooses_reduction) {
    SPMD_ASSIGN_OR_RETURN(collective.reduce, ReduceType(value));
  } else if (name == "axis" && cuts) {
    if (integer == nullptr || *integer < -kMaxRank || *integer >= kMaxRank) {
      return Invalid("", "must be a dimension of the input");
    }
    collective.dim = static_cast<int>(*integer);
  } else if (!std::ranges::contains(kIgnored, name)) {
    std::vector<std::string> known = {"ring_id"};
    if (chooses_reduction) known.emplace_back("reduce_type");
    if (cuts) known.emplace_back("axis");
    return Invalid("", UnknownName("attribute", name, known));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> CollectiveNames() {
  std::vector<std::string> names;
  for (const Spelling& spelling : kSpellings) names.emplace_back(spelling.op);
  return names;
}

bool IsCollective(absl::string_view op) {
  return std::ranges::find(kSpellings, op, &Spelling::op) != std::end(kSpellings);
}

absl::StatusOr<WrittenCollective> BindCollective(absl::string_view op, const NamedAttrs& attrs,
                                                 const Rings& rings) {
  const Spelling& spelling = *std::ranges::find(kSpellings, op, &Spelling::op);
  WrittenCollective collective{spelling.kind, spelling.reduce, spelling.dim, {}, std::string(op)};
  std::string ring = "0";
  for (const auto& [name, value] : attrs) {
    const std::string place = "attrs." + name;
    if (std::ranges::count(attrs, name, &NamedAttrs::value_type::first) > 1) {
      return Invalid(place, "is given twice; keep one");
    }
    SPMD_RETURN_IF_ERROR(Within(place, Set(name, value, ring, collective)));
  }
  const auto axes = rings.find(ring);
  if (axes == rings.end()) {
    return Invalid("attrs.ring_id", "the graph does not say which mesh axes ring ", ring,
                   " spans; add \"rings\": {\"", ring, "\": \"tp\"}, with your axis");
  }
  collective.axes = axes->second;
  return collective;
}

}  // namespace spmd
