#include "spmd/rules/registry.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/match.h"

#include "spmd/error.h"
#include "spmd/rules/examples.h"
#include "spmd/rules/spec/op_reader.h"

namespace spmd {
namespace {

struct SpecFile {
  const char* name;
  absl::string_view text;
};
constexpr SpecFile kCatalogue[] = {
#include "catalogue.inc"
};

// To keep start-up short, a catalogue file's ops are read only once one of them is asked for, and
// then only that one is compiled. So each file ends with its ops, whose key starts a line.
constexpr absl::string_view kOpsKey = "\n  \"ops\":";

struct Entry {
  OpSource source;
  std::once_flag once;
  absl::StatusOr<std::unique_ptr<Op>> op;
};

}  // namespace

struct Registry::Contents {
  Entry& Add(OpSource source, bool replaces) {
    Entry& entry = entries.emplace_back();
    entry.source = std::move(source);
    for (const std::string& name : entry.source.names) {
      if (replaces || !by_name.contains(name)) by_name[name] = &entry;
    }
    return entry;
  }

  // Reads the ops of the catalogue's files that contain `text`. Names that are taken stay so.
  void ReadCatalogue(absl::string_view text) {
    std::erase_if(unread, [&](const SpecFile& file) {
      if (!absl::StrContains(file.text, text)) return false;
      absl::StatusOr<std::vector<OpSource>> sources =
          OpReader().ReadFile(absl::StrCat("{", file.text), file.name);
      catalogue.Update(sources.status());
      for (OpSource& source : std::move(sources).value_or(std::vector<OpSource>())) {
        Add(std::move(source), /*replaces=*/false);
      }
      return true;
    });
  }

  absl::StatusOr<Entry*> Find(absl::string_view name) {
    const std::lock_guard lock(mutex);
    if (!by_name.contains(name)) ReadCatalogue(absl::StrCat("\"", name, "\""));
    SPMD_RETURN_IF_ERROR(catalogue);
    if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
    ReadCatalogue("");
    std::vector<std::string> known;
    for (const auto& named : by_name) known.push_back(named.first);
    std::ranges::sort(known);
    return Invalid("", UnknownName("op", name, known));
  }

  OpReader reader;                  // of the catalogue, whose ops no later file may alter
  std::optional<OpReader> loading;  // the same with the files that Load took in

  std::mutex mutex;              // lets const members read the catalogue into the rest
  std::vector<SpecFile> unread;  // from kOpsKey on
  std::deque<Entry> entries;
  absl::flat_hash_map<std::string, Entry*> by_name;
  absl::Status catalogue;  // a fault in the built-in files, which every look-up then reports
};

const Registry& Registry::Builtin() {
  static const Registry* const builtin = new Registry;
  return *builtin;
}

Registry::Registry() : contents_(std::make_unique<Contents>()) {
  for (const SpecFile& file : kCatalogue) {
    const size_t ops = std::min(file.text.find(kOpsKey), file.text.size());
    const std::string head = absl::StrCat(file.text.substr(0, ops), "\"ops\": {}}");
    contents_->catalogue.Update(contents_->reader.ReadFile(head, file.name).status());
    contents_->unread.push_back({file.name, file.text.substr(ops)});
  }
}

Registry::~Registry() = default;

absl::Status Registry::Load(absl::string_view json, absl::string_view source) {
  OpReader reader = contents_->loading.value_or(contents_->reader);
  reader.AllowRedefinitions();
  SPMD_ASSIGN_OR_RETURN(std::vector<OpSource> sources, reader.ReadFile(json, source));
  std::vector<std::unique_ptr<Op>> ops;
  for (const OpSource& one : sources) {
    SPMD_ASSIGN_OR_RETURN(ops.emplace_back(), reader.Compile(one));
    SPMD_RETURN_IF_ERROR(
        Within(absl::StrCat(source, ".ops.", one.names[0]), TryExamples(*ops.back())));
  }
  contents_->loading = std::move(reader);
  for (size_t i = 0; i < ops.size(); ++i) {
    Entry& entry = contents_->Add(std::move(sources[i]), /*replaces=*/true);
    std::call_once(entry.once, [&] { entry.op = std::move(ops[i]); });
  }
  return absl::OkStatus();
}

absl::StatusOr<const Op*> Registry::Find(absl::string_view name) const {
  SPMD_ASSIGN_OR_RETURN(Entry* const found, contents_->Find(name));
  Entry& entry = *found;
  std::call_once(entry.once, [&] { entry.op = contents_->reader.Compile(entry.source); });
  if (!entry.op.ok()) return entry.op.status();
  return entry.op->get();
}

std::vector<std::string> Registry::Names() const {
  const std::lock_guard lock(contents_->mutex);
  contents_->ReadCatalogue("");
  std::vector<std::string> names;
  for (const auto& [name, entry] : contents_->by_name) {
    if (name == entry->source.names[0]) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace spmd
