// Reads a torch.export archive (.pt2) into a graph. docs/torch_export.md says what is supported.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "spmd/graph/graph.h"
#include "spmd/rules/registry.h"

namespace spmd {

struct ImportOptions {
  // Other shapes for inputs, by name. Every size that was exported as dynamic follows from them.
  std::vector<std::pair<std::string, Shape>> sizes;
};

// Whether a file that starts with these bytes is a zip, and so not JSON.
inline bool IsArchive(absl::string_view start) { return start.substr(0, 2) == "PK"; }

// Weights are read only when their Contents are, so the graph keeps the file open. Errors in the
// options are placed at `sizes["NAME"]`; the others name a part of the archive, but not its path.
absl::StatusOr<Graph> ImportArchive(const std::string& path, const ImportOptions& options = {},
                                    const Registry& registry = Registry::Builtin());

// The same from the archive's bytes, which the graph keeps.
absl::StatusOr<Graph> ImportArchiveBytes(std::string bytes, const ImportOptions& options = {},
                                         const Registry& registry = Registry::Builtin());

}  // namespace spmd
