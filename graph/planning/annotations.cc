#include "spmd/graph/planning/annotations.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"

#include "spmd/error.h"
#include "spmd/text.h"

namespace spmd::planning {
namespace {

// A pattern with wildcards. Its plain ends turn most names away quickly.
struct Wildcard {
  bool Matches(const std::string& name) const {
    return name.ends_with(suffix) && name.starts_with(prefix) &&
           (one_star ? name.size() >= prefix.size() + suffix.size()
                     : fnmatch(pattern->c_str(), name.c_str(), FNM_NOESCAPE) == 0);
  }

  int32_t index;
  const std::string* pattern;
  std::string prefix;
  std::string suffix;
  bool one_star;
};

absl::Status Unmatched(const Graph& graph, const Annotation& annotation) {
  const std::string& pattern = annotation.pattern;
  const auto has = [&](Role role) {
    return std::ranges::contains(graph.tensors, role, &Tensor::role);
  };
  if (pattern.ends_with(".grad") && !has(Role::kGradient)) {
    return Invalid(PlaceOf(annotation),
                   "matches no tensor; gradients exist only in a training step");
  }
  if (absl::StrContains(pattern, ".exp_avg") && !has(Role::kState)) {
    return Invalid(PlaceOf(annotation),
                   "matches no tensor; this state exists only in a training step with adamw");
  }
  // Behind a leading star, the likely mistake is in the names' endings.
  const bool ending = pattern.starts_with('*');
  const auto dots = std::ranges::count(pattern, '.');
  std::vector<std::string> names;
  ForEachName(graph, [&](const std::string& name, TensorId) {
    size_t start = name.size();
    for (int64_t i = 0; i < dots && start != std::string::npos && start > 0; ++i) {
      start = name.rfind('.', start - 1);
    }
    names.push_back(ending && start < name.size() ? absl::StrCat("*", name.substr(start)) : name);
  });
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return Invalid(PlaceOf(annotation), "matches no tensor: ", UnknownName("name", pattern, names));
}

absl::StatusOr<LayoutId> LayoutFor(const Graph& graph, TensorId tensor,
                                   const Annotation& annotation, const Mesh& mesh,
                                   Layouts& layouts) {
  TensorSpec laid = graph.type(tensor);
  const std::string subject =
      absl::StrCat(NameOf(graph, tensor), ", which is ", ToText(laid, mesh));
  const int rank = annotation.rank.value_or(std::max(laid.rank(), annotation.layout.cut_rank()));
  if (rank != laid.rank()) {
    return Invalid(PlaceOf(annotation) + ".dims_mapping", "has ", rank,
                   rank == 1 ? " entry" : " entries", ", but the pattern matches ", subject,
                   "; narrow it, follow it with another, or end the list with \"...\"");
  }
  laid.layout = annotation.layout;
  if (const absl::Status status = Normalize(mesh, laid); !status.ok()) {
    return Within(PlaceOf(annotation),
                  Invalid(ErrorPath(status), ErrorCause(status), " (for ", subject, ")"));
  }
  return layouts.Id(laid.layout);
}

}  // namespace

std::string PlaceOf(const Annotation& annotation) {
  return absl::StrCat("shard[\"", annotation.pattern, "\"]");
}

std::vector<int32_t> MatchPatterns(const Graph& graph, const std::vector<Annotation>& annotations,
                                   std::vector<bool>& matched) {
  absl::flat_hash_map<absl::string_view, Ids> literals;
  std::vector<Wildcard> wildcards;
  for (int32_t i = 0; i < annotations.size(); ++i) {
    const std::string& pattern = annotations[i].pattern;
    const size_t first = pattern.find_first_of("*?[");
    // A name such as "w[0]" also matches itself.
    if (first == std::string::npos || pattern[first] == '[') literals[pattern].push_back(i);
    if (first == std::string::npos) continue;
    const size_t last = pattern.find_last_of("*?[]");
    wildcards.push_back({i, &pattern, pattern.substr(0, first), pattern.substr(last + 1),
                         first == last && pattern[first] == '*'});
  }
  std::vector<int32_t> winners(graph.tensors.size(), kNone);
  matched.assign(annotations.size(), false);
  ForEachName(graph, [&](const std::string& name, TensorId tensor) {
    const auto note = [&](int32_t index) {
      matched[index] = true;
      winners[tensor] = std::max(winners[tensor], index);
    };
    if (const auto found = literals.find(name); found != literals.end()) {
      for (int32_t index : found->second) note(index);
    }
    for (const Wildcard& wildcard : wildcards) {
      if (wildcard.Matches(name)) note(wildcard.index);
    }
  });
  return winners;
}

absl::StatusOr<Annotated> Annotate(const Graph& graph, const PlanSpec& spec, Layouts& layouts) {
  std::vector<bool> matched;
  Annotated annotated{MatchPatterns(graph, spec.shard, matched)};
  for (size_t i = 0; i < matched.size(); ++i) {
    if (!matched[i]) return Unmatched(graph, spec.shard[i]);
  }
  const bool trains = !graph.nodes.empty() && graph.nodes.back().phase != Phase::kForward;
  annotated.layouts.assign(graph.tensors.size(), kNone);
  absl::flat_hash_map<std::pair<int32_t, int32_t>, LayoutId> known;
  for (TensorId t = 0; t < graph.tensors.size(); ++t) {
    const int32_t index = annotated.annotations[t];
    if (index == kNone) continue;
    const auto [entry, added] = known.try_emplace({index, graph.tensors[t].type});
    if (added) {
      SPMD_ASSIGN_OR_RETURN(entry->second,
                            LayoutFor(graph, t, spec.shard[index], spec.mesh, layouts));
    }
    const Role role = graph.tensors[t].role;
    if (layouts.is_partial(entry->second) &&
        (role == Role::kState || (role == Role::kParameter && trains))) {
      return Invalid(PlaceOf(spec.shard[index]) + ".partial", NameOf(graph, t),
                     " is updated by training, so no reduction can be pending on it");
    }
    annotated.layouts[t] = entry->second;
  }
  return annotated;
}

}  // namespace spmd::planning
