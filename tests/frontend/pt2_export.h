// Writes small torch.export archives, so that the importer's tests need no PyTorch.
#pragma once

#include <minizip/zip.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

#include "spmd/frontend/pt2/import.h"
#include "spmd/text.h"
#include "tests/status_matchers.h"

namespace spmd::pt2_test {

using absl::Substitute;

using Strings = std::vector<std::string>;
using Members = std::map<std::string, std::string>;

inline std::string Joined(const Strings& items) { return absl::StrJoin(items, ","); }

// Arguments, as an archive spells them.
inline std::string T(const std::string& name) {
  return Substitute(R"({"as_tensor":{"name":"$0"}})", name);
}
inline std::string I(int64_t value) { return Substitute(R"({"as_int":$0})", value); }
inline std::string F(double value) { return Substitute(R"({"as_float":$0})", value); }
inline std::string B(bool value) { return Substitute(R"({"as_bool":$0})", value); }
inline std::string Is(const std::string& values) {
  return Substitute(R"({"as_ints":[$0]})", values);
}
inline std::string Ts(Strings names) {
  for (std::string& name : names) name = Substitute(R"({"name":"$0"})", name);
  return Substitute(R"({"as_tensors":[$0]})", Joined(names));
}
inline constexpr const char* kNothing = R"({"as_none":true})";

// "f32[2,3]", or with strides and an offset, "f32[2,3] 1,2 4". A size of 77 stands for the symbol
// s0, and 154 for twice that; 99 depends on the data.
inline std::string Meta(const std::string& text, bool requires_grad = false,
                        const char* device = "cpu") {
  const Strings parts = absl::StrSplit(text, ' ');
  const TensorSpec type = Ok(ParseTensor(absl::StrReplaceAll(parts[0], {{"c64", "f16"}}), Mesh()));
  const std::map<DType, int> codes = {
      {DType::kInt32, 4}, {DType::kInt64, 5},     {DType::kFloat32, 7}, {DType::kFloat64, 8},
      {DType::kBool, 12}, {DType::kBfloat16, 13}, {DType::kFloat16, 10}};  // stands for c64
  const std::map<int64_t, std::string> symbols = {
      {77, R"x({"as_expr":{"expr_str":"Symbol('s0', integer=True)","hint":{"as_int":77}}})x"},
      {154, R"x({"as_expr":{"expr_str":"Mul(Integer(2), Symbol('s0'))","hint":{"as_int":154}}})x"},
      {99, R"x({"as_expr":{"expr_str":"Symbol('u0', integer=True)","hint":null}})x"}};
  Strings sizes;
  Strings strides;
  for (int d = 0; d < type.rank(); ++d) {
    sizes.push_back(symbols.contains(type.shape[d]) ? symbols.at(type.shape[d]) : I(type.shape[d]));
    strides.push_back(parts.size() > 1 ? I(std::stoi(Strings(absl::StrSplit(parts[1], ','))[d]))
                                       : I(Elements(absl::MakeSpan(type.shape).subspan(d + 1))));
  }
  return Substitute(R"({"dtype":$0,"sizes":[$1],"strides":[$2],"storage_offset":$3,)"
                    R"("requires_grad":$4,"device":{"type":"$5"}})",
                    codes.at(type.dtype), Joined(sizes), Joined(strides),
                    I(parts.size() > 2 ? std::stoi(parts[2]) : 0), requires_grad, device);
}

inline std::string Zipped(const Members& members) {
  const std::string path = absl::StrCat(testing::TempDir(), "pt2_test_", getpid(), ".zip");
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, bytes] : members) {
    zipOpenNewFileInZip(zip, ("any/" + name).c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0,
                        0);
    zipWriteInFileInZip(zip, bytes.data(), bytes.size());
  }
  zipClose(zip, nullptr);
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  std::remove(path.c_str());
  return bytes.str();
}

// Writes a graph, or a whole archive, as torch.export.save would.
class Export {
 public:
  using Inputs = std::vector<std::pair<std::string, std::string>>;

  Export& Input(const std::string& name, const std::string& type) {
    specs_.push_back(Substitute(R"({"user_input":{"arg":$0}})", T(name)));
    return Take(name, Meta(type));
  }

  // `kind` is "parameter", "frozen" or "buffer". With no `member` it lies on the meta device.
  Export& Weight(const std::string& kind, const std::string& name, const std::string& type,
                 const std::string& member = "", const std::vector<float>& storage = {}) {
    specs_.push_back(
        Substitute(R"({"$0":{"$0_name":"m.$1"}})", kind == "frozen" ? "parameter" : kind, name));
    const std::string meta = Meta(type, kind == "parameter", member.empty() ? "meta" : "cpu");
    config_.push_back(Substitute(
        R"("m.$0":{"path_name":"w$1","use_pickle":false,"tensor_meta":$2})", name, member, meta));
    members_["data/weights/w" + member].append(reinterpret_cast<const char*>(storage.data()),
                                               4 * storage.size());
    return Take(name, meta);
  }

  // The nodes that follow lie in these modules, from the outermost in.
  Export& In(const Strings& modules) {
    stack_ = "self,,Model";
    for (const std::string& path : modules) absl::StrAppend(&stack_, ";key,", path, ",Module");
    return *this;
  }

  // The nodes that follow come from this Python function.
  Export& From(const std::string& function) {
    function_ = function;
    return *this;
  }

  Export& Node(const std::string& name, const std::string& type, const std::string& target,
               const Inputs& inputs) {
    return Node({{name, type}}, target, inputs);
  }

  Export& Node(const Inputs& outputs, const std::string& target, const Inputs& inputs) {
    Strings given;
    Strings made;
    for (const auto& [name, arg] : inputs)
      given.push_back(Substitute(R"({"name":"$0","arg":$1})", name, arg));
    for (const auto& [name, type] : outputs) {
      made.push_back(T(name));
      tensors_.push_back(Substitute(R"("$0":$1)", name, Meta(type)));
    }
    nodes_.push_back(Substitute(
        R"({"target":"torch.ops.$0","inputs":[$1],"outputs":[$2],"metadata":{"nn_module_stack":"$3",)"
        R"("torch_fn":"$4"}})",
        target, Joined(given), Joined(made), stack_, function_));
    return *this;
  }

  Export& Output(const std::string& name, const std::string& mutated = "") {
    outputs_.push_back(T(name));
    output_specs_.push_back(
        mutated.empty() ? R"({"user_output":{}})"
                        : Substitute(R"({"buffer_mutation":{"buffer_name":"$0"}})", mutated));
    return *this;
  }

  std::string AsArgument() const {
    return Substitute(R"({"as_graph":{"name":"sub","graph":$0}})", GraphText());
  }

  Members AsMembers() const {
    Members members = members_;
    members["data/weights/model_weights_config.json"] =
        Substitute(R"({"config":{$0}})", Joined(config_));
    members["models/model.json"] = Substitute(
        R"({"schema_version":{"major":8,"minor":20},"range_constraints":{"s0":{"min_val":2,"max_val":100}},)"
        R"("graph_module":{"graph":$0,"signature":{"input_specs":[$1],"output_specs":[$2]}}})",
        GraphText(), Joined(specs_), Joined(output_specs_));
    return members;
  }

  absl::StatusOr<Graph> Import(const ImportOptions& options = {},
                               const Registry& registry = Registry::Builtin()) const {
    return ImportArchiveBytes(Zipped(AsMembers()), options, registry);
  }

 private:
  Export& Take(const std::string& name, const std::string& meta) {
    inputs_.push_back(T(name));
    tensors_.push_back(Substitute(R"("$0":$1)", name, meta));
    return *this;
  }

  std::string GraphText() const {
    return Substitute(
        R"({"inputs":[$0],"outputs":[$1],"nodes":[$2],"tensor_values":{$3},)"
        R"x("sym_int_values":{"n":{"as_expr":{"expr_str":"Mul(Integer(2), Symbol('s0'))",)x"
        R"("hint":{"as_int":154}}}}})",
        Joined(inputs_), Joined(outputs_), Joined(nodes_), Joined(tensors_));
  }

  Strings inputs_, specs_, config_, nodes_, tensors_, outputs_, output_specs_;
  std::string stack_, function_;
  Members members_ = {{"archive_format", "pt2"},
                      {"archive_version", "0"},
                      {"byteorder", "little"},
                      {"data/constants/model_constants_config.json", R"({"config":{}})"}};
};

inline Export Linear() {
  Export model;
  model.Weight("parameter", "w", "f32[2,3] 1,2 1", "0", {9, 1, 4, 2, 5, 3, 6})
      .Weight("frozen", "b", "f32[2]", "1", {10, 20})
      .Input("x", "f32[1,3]")
      .In({"m", "m.proj"})
      .Node("linear", "f32[1,2]", "aten.linear.default",
            {{"input", T("x")}, {"weight", T("w")}, {"bias", T("b")}})
      .Node({}, "aten._assert_tensor_metadata.default", {{"a", T("linear")}})
      .In({"m"})
      .Node("relu", "f32[1,2]", "aten.relu.default", {{"self", T("linear")}})
      .Output("relu");
  return model;
}

}  // namespace spmd::pt2_test
