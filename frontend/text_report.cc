#include "spmd/frontend/text_report.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace spmd {

void AppendTable(const std::vector<std::vector<std::string>>& rows, std::string& out) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "  %-*s", static_cast<int>(widths[i]), row[i]);
    }
    out.append(line, 0, line.find_last_not_of(' ') + 1) += '\n';
  }
}

}  // namespace spmd
