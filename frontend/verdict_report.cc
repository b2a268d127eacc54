#include "spmd/frontend/verdict_report.h"

#include <algorithm>

#include "absl/strings/str_format.h"

#include "spmd/frontend/json_writer.h"
#include "spmd/frontend/text_report.h"
#include "spmd/text.h"

namespace spmd {
namespace {

// A tensor whose only change is values for its unknown sizes was not shrunk.
bool WasShrunk(const Verdict& verdict) {
  return std::ranges::any_of(verdict.resized, [](const Verdict::Resize& resize) {
    return !std::ranges::equal(resize.from, resize.to,
                               [](int64_t from, int64_t to) { return from <= to; });
  });
}

void WriteTimes(const std::vector<CollectiveTime>& times, JsonWriter& json) {
  json.BeginArray();
  for (const CollectiveTime& time : times) {
    json.BeginObject().Key("label").String(time.label).Key("collective").String(Name(time.kind));
    json.Key("bytes").Number(time.bytes).Key("seconds").Number(time.seconds);
    json.Key("estimated_seconds").Number(time.estimated_seconds).EndObject();
  }
  json.EndArray();
}

void AppendTimes(const std::vector<CollectiveTime>& times, std::string& out) {
  std::vector<std::vector<std::string>> rows = {
      {"in", "collective", "bytes", "measured", "estimated"}};
  for (const CollectiveTime& time : times) {
    rows.push_back({time.label, Name(time.kind), BytesText(time.bytes), SecondsText(time.seconds),
                    SecondsText(time.estimated_seconds)});
  }
  AppendTable(rows, out);
}

void WriteFindings(const Verdict& verdict, JsonWriter& json) {
  json.Key("ok").Bool(verdict.ok()).Key("backend").String(verdict.backend);
  json.Key("max_error").Number(verdict.max_error).Key("devices").Integer(verdict.devices);
  if (verdict.shared_gpu) json.Key("shared_gpu").Bool(true);
  if (!verdict.ok()) json.Key("reason").String(verdict.failure);
  if (const std::optional<Mismatch>& at = verdict.mismatch) {
    json.Key("mismatch").BeginObject().Key("output").String(at->output);
    json.Key("device").Integer(at->device).Key("element").Integers(at->element);
    json.Key("got").Number(at->got).Key("expected").Number(at->expected).EndObject();
  }
}

void WriteVerdict(const Verdict& verdict, JsonWriter& json) {
  WriteFindings(verdict, json.BeginObject());
  json.Key("draws").Integer(verdict.draws).Key("shrunk").Bool(WasShrunk(verdict));
  if (!verdict.collectives.empty()) WriteTimes(verdict.collectives, json.Key("collectives"));
  if (!verdict.resized.empty()) {
    json.Key("shapes").BeginObject();
    for (const Verdict::Resize& resize : verdict.resized) json.Key(resize.name).Integers(resize.to);
    json.EndObject();
  }
  json.EndObject();
}

std::string DevicesText(const Verdict& verdict) {
  return absl::StrFormat("%d %s device%s%s", verdict.devices, verdict.backend,
                         verdict.devices == 1 ? "" : "s",
                         verdict.shared_gpu ? " (sharing GPUs)" : "");
}

void AppendText(const Verdict& verdict, std::string& out) {
  const std::string where = DevicesText(verdict);
  if (verdict.ok()) {
    absl::StrAppendFormat(&out, "ok: the run on %s matches one device (%d draws, max error %.2g)\n",
                          where, verdict.draws, verdict.max_error);
  } else {
    absl::StrAppendFormat(&out, "MISMATCH on %s: %s\n", where, verdict.failure);
  }
  const char* lead = WasShrunk(verdict) ? "  shrunk to " : "  run with ";
  constexpr size_t kMostListed = 8;
  for (const Verdict::Resize& resize : absl::MakeSpan(verdict.resized).subspan(0, kMostListed)) {
    absl::StrAppend(&out, lead, resize.name, " ", ToText(resize.to));
    lead = ", ";
  }
  if (verdict.resized.size() > kMostListed) out += ", ...";
  if (!verdict.resized.empty()) out += '\n';
  if (!verdict.collectives.empty()) AppendTimes(verdict.collectives, out);
}

}  // namespace

Outcome AppendVerdict(const Verdict& verdict, Format format, std::string& out) {
  if (format == Format::kJson) {
    JsonWriter json(out);
    WriteVerdict(verdict, json);
  } else {
    AppendText(verdict, out);
  }
  return verdict.ok() ? Outcome::kOk : Outcome::kMismatch;
}

void WriteVerdictMembers(const GraphVerdict& verdict, JsonWriter& json) {
  WriteFindings(verdict, json);
  json.Key("check").String(Name(verdict.kind)).Key("unchecked").Strings(verdict.unchecked);
  json.Key("decisions").Integer(verdict.decisions).Key("reshards").Integer(verdict.reshards);
}

void AppendVerdictText(const GraphVerdict& verdict, std::string& out) {
  if (!verdict.ok()) {
    absl::StrAppend(&out, verdict.inconclusive ? "INCONCLUSIVE" : "MISMATCH", " in the ",
                    Name(verdict.kind), " check: ", verdict.failure, "\n");
  } else if (verdict.kind == CheckKind::kWhole) {
    absl::StrAppendFormat(&out,
                          "ok: run whole on %s, the plan matches one device (max error %.2g)\n",
                          DevicesText(verdict), verdict.max_error);
  } else {
    absl::StrAppendFormat(
        &out,
        "ok: checked piece by piece on %s, at shrunken sizes, all matches one device "
        "(distinct decisions: %d, reshards: %d; max error %.2g)\n",
        verdict.backend, verdict.decisions, verdict.reshards, verdict.max_error);
  }
  for (const std::string& piece : verdict.unchecked) {
    absl::StrAppend(&out, "  not checked: ", piece, "\n");
  }
}

}  // namespace spmd
