#include "spmd/frontend/pt2/model.h"

#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "spmd/error.h"
#include "spmd/frontend/pt2/tape.h"
#include "spmd/text.h"

namespace spmd::pt2 {
namespace {

constexpr Token kEmpty{Token::kObject};
constexpr absl::string_view kModelMember = "models/model.json";

std::optional<DType> DTypeOfCode(int64_t code) {
  constexpr std::pair<int, DType> kCodes[] = {
      {1, DType::kUint8}, {2, DType::kInt8},     {3, DType::kInt16},   {4, DType::kInt32},
      {5, DType::kInt64}, {6, DType::kFloat16},  {7, DType::kFloat32}, {8, DType::kFloat64},
      {12, DType::kBool}, {13, DType::kBfloat16}};
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  return std::nullopt;
}

constexpr int kComplex64 = 10;
constexpr int kComplex128 = 11;

// Reads one JSON member into the model. It keeps its first error, and gives empty values for
// whatever is missing.
class ModelReader {
 public:
  explicit ModelReader(Model& model) : model_(model) {}

  // Calls `read` with the root of `member`.
  template <typename Read>
  absl::Status ReadMember(Zip& zip, absl::string_view member, const Read& read) {
    std::string& text = model_.texts.emplace_back();
    SPMD_ASSIGN_OR_RETURN(text, zip.Read(member, kMaxJsonBytes));
    const absl::StatusOr<std::vector<Token>> tape = ParseTape(text);
    if (!tape.ok()) return Within(member, tape.status());
    read(tape->front());
    return Within(member, status_);
  }

  void ReadProgram(const Token& root) {
    const int64_t major = Integer(Get(Get(root, "schema_version"), "major"));
    if (status_.ok() && major != kSchemaMajor) {
      const Token* const torch = Find(root, "torch_version");
      status_ = Invalid("", "its schema has version ", major, ", from PyTorch ",
                        torch == nullptr ? "" : Text(*torch).substr(0, 40),
                        ", but spmd reads version ", kSchemaMajor,
                        major > kSchemaMajor ? "; use a newer spmd or an older PyTorch"
                                             : "; export it with a newer PyTorch");
    }
    if (!status_.ok()) return;
    const Token& module = Get(root, "graph_module");
    const ExportedGraph& graph = *ReadGraph(Get(module, "graph"), 0);
    const Token& signature = Get(module, "signature");
    model_.inputs = ReadPorts(Get(signature, "input_specs"));
    model_.outputs = ReadPorts(Get(signature, "output_specs"));
    Check(model_.inputs.size() == graph.inputs.size() &&
              model_.outputs.size() == graph.outputs.size(),
          "a spec for each of the graph's inputs and outputs");
    for (const Token& range : Members(Get(root, "range_constraints"))) {
      const auto bound = [&](absl::string_view key) {
        const Token* const value = Find(range, key);
        return value == nullptr ? std::nullopt : std::optional(Integer(*value));
      };
      model_.bounds[range.key()] = {bound("min_val"), bound("max_val")};
    }
  }

  void ReadPayloads(const Token& root, absl::string_view folder) {
    for (const Token& entry : Members(Get(root, "config"))) {
      Payload& payload = model_.payloads[entry.key()];
      payload.member = absl::StrCat(folder, Text(Get(entry, "path_name")));
      payload.pickled = Bool(Get(entry, "use_pickle"));
      if (!payload.pickled) payload.meta = ReadMeta(Get(entry, "tensor_meta"));
    }
  }

 private:
  bool Check(bool holds, const char* what) {
    if (!holds && status_.ok()) {
      status_ = Invalid("", "\"", absl::CHexEscape(key_.substr(0, 80)), "\" should hold ", what,
                        ", so torch.export did not write this");
    }
    return holds;
  }

  // Null counts as absent.
  const Token* Find(const Token& object, absl::string_view key) {
    for (const Token& member : Members(object)) {
      if (member.key() != key) continue;
      key_ = key;
      return member.kind == Token::kNull ? nullptr : &member;
    }
    return nullptr;
  }

  const Token& Get(const Token& object, absl::string_view key) {
    const Token* const found = Find(object, key);
    key_ = key;
    return Check(found != nullptr, "a value") ? *found : kEmpty;
  }

  // NOLINTBEGIN(bugprone-return-const-ref-from-parameter): no token is a temporary.
  const Token& Members(const Token& object) {
    return Check(object.kind == Token::kObject, "an object") ? object : kEmpty;
  }
  const Token& Items(const Token& list) {
    return Check(list.kind == Token::kList, "a list") ? list : kEmpty;
  }
  // NOLINTEND(bugprone-return-const-ref-from-parameter)
  absl::string_view Text(const Token& text) {
    return Check(text.kind == Token::kString, "a string") ? text.text() : "";
  }
  bool Bool(const Token& flag) {
    Check(flag.kind == Token::kTrue || flag.kind == Token::kFalse, "a bool");
    return flag.kind == Token::kTrue;
  }
  int64_t Integer(const Token& integer) {
    int64_t value = 0;
    Check(integer.kind == Token::kNumber && absl::SimpleAtoi(integer.text(), &value), "an integer");
    return value;
  }
  // Infinities and NaN are strings.
  double Number(const Token& number) {
    double value = 0;
    Check(number.kind < Token::kList && absl::SimpleAtod(number.text(), &value), "a number");
    return value;
  }

  // A union is an object with one member.
  std::pair<absl::string_view, const Token*> Choice(const Token& object) {
    const bool single = Members(object).size > 0 && (*object.begin()).extent() + 1 == object.size;
    if (!Check(single, "objects with one key")) return {"", &kEmpty};
    return {key_ = (*object.begin()).key(), &*object.begin()};
  }

  double ReadExample(absl::string_view kind, const Token& value) {
    if (kind == "as_int") return static_cast<double>(Integer(value));
    return kind == "as_bool" ? static_cast<double>(Bool(value)) : Number(value);
  }

  Symbolic ReadSymbolic(const Token& element) {
    const auto [kind, value] = Choice(element);
    if (kind != "as_expr") return {ReadExample(kind, *value)};
    Symbolic symbolic{std::nan(""), Text(Get(*value, "expr_str"))};
    if (const Token* const hint = Find(*value, "hint")) {
      const auto [hint_kind, example] = Choice(*hint);
      symbolic.example = ReadExample(hint_kind, *example);
    }
    return symbolic;
  }

  TensorMeta ReadMeta(const Token& element) {
    TensorMeta meta{DTypeOfCode(Integer(Get(element, "dtype"))),
                    Bool(Get(element, "requires_grad")),
                    Text(Get(Get(element, "device"), "type")) == "meta"};
    for (const Token& size : Items(Get(element, "sizes"))) meta.sizes.push_back(ReadSymbolic(size));
    for (const Token& stride : Items(Get(element, "strides"))) {
      meta.strides.push_back(ReadSymbolic(stride));
    }
    Check(meta.strides.size() == meta.sizes.size(), "a stride for each size");
    meta.offset = ReadSymbolic(Get(element, "storage_offset"));
    if (const int64_t code = Integer(Get(element, "dtype"));
        code == kComplex64 || code == kComplex128) {
      meta.is_complex = true;
      meta.dtype = code == kComplex64 ? DType::kFloat32 : DType::kFloat64;
      meta.sizes.push_back({2});
      meta.strides.push_back({0.5});
    }
    return meta;
  }

  Argument ReadArgument(const Token& element, int depth) {
    const auto [kind, value] = Choice(element);
    return ReadArgument(kind, *value, depth);
  }

  Argument ReadArgument(absl::string_view kind, const Token& value, int depth) {
    const auto constant = [](Value known) { return Argument{.constant = std::move(known)}; };
    if (!Check(depth <= kMaxNesting, "less deeply nested values")) return {};
    if (kind == "as_tensor") return {.kind = Argument::kTensor, .name = Text(Get(value, "name"))};
    if (kind == "as_int") return constant(Value::Integer(Integer(value)));
    if (kind == "as_float") return constant(Value::Float(Number(value)));
    if (kind == "as_bool") return constant(Value::Bool(Bool(value)));
    if (kind == "as_string") return constant(Value::Text(Text(value)));
    if (kind == "as_optional_tensor") return ReadArgument(value, depth + 1);
    if (kind == "as_none" || kind == "as_device" || kind == "as_layout" ||
        kind == "as_memory_format") {
      return {};
    }
    if (kind == "as_scalar_type") {
      if (Integer(value) == kComplex64) return constant(Value::Text("complex64"));
      if (Integer(value) == kComplex128) return constant(Value::Text("complex128"));
      if (const auto dtype = DTypeOfCode(Integer(value)))
        return constant(Value::Text(Name(*dtype)));
    } else if (kind == "as_graph") {
      return {.kind = Argument::kGraph,
              .name = Text(Get(value, "name")),
              .graph = ReadGraph(Get(value, "graph"), depth + 1)};
    } else if (absl::string_view one = kind; absl::ConsumeSuffix(&one, "s")) {
      Argument list{Argument::kList};

      for (const Token& item : Items(value))
        list.items.push_back(ReadArgument(one, item, depth + 1));
      return list;
    } else if (absl::StartsWith(kind, "as_sym_")) {
      const auto [inner, given] = Choice(value);
      if (inner != "as_name") return ReadArgument(inner, *given, depth + 1);
      const Value::Kind type = kind == "as_sym_int"    ? Value::kInteger
                               : kind == "as_sym_bool" ? Value::kBool
                                                       : Value::kFloat;
      return {.kind = Argument::kSymbol, .name = Text(*given), .constant = {type}};
    }
    return {.kind = Argument::kUnsupported, .name = kind};
  }

  std::vector<Argument> ReadArguments(const Token& list, int depth) {
    std::vector<Argument> arguments;
    for (const Token& item : Items(list)) arguments.push_back(ReadArgument(item, depth));
    return arguments;
  }

  // Core ATen spells detach as alias, and only the name of the Python function tells them apart.
  bool CameFromDetach(const Token& metadata) {
    const Token* const function = Find(metadata, "torch_fn");
    return function != nullptr &&
           absl::EndsWith(absl::StripSuffix(Text(*function), "_"), ".detach");
  }

  ExportedNode ReadNode(const Token& element, int depth) {
    ExportedNode node{Text(Get(element, "target"))};
    node.inputs.reserve(2);
    const Token& metadata = Get(element, "metadata");
    if (const Token* const stack = Find(metadata, "nn_module_stack")) node.modules = Text(*stack);
    if (node.target == "torch.ops.aten.alias.default" && CameFromDetach(metadata)) {
      node.target = "torch.ops.aten.detach.default";
    }
    for (const Token& input : Items(Get(element, "inputs"))) {
      node.inputs.push_back(ReadArgument(Get(input, "arg"), depth));
      node.inputs.back().keyword = Text(Get(input, "name"));
    }
    node.outputs = ReadArguments(Get(element, "outputs"), depth);
    return node;
  }

  const ExportedGraph* ReadGraph(const Token& element, int depth) {
    ExportedGraph& graph = model_.graphs.emplace_back();
    graph.inputs = ReadArguments(Get(element, "inputs"), depth);
    graph.outputs = ReadArguments(Get(element, "outputs"), depth);
    for (const Token& node : Items(Get(element, "nodes"))) {
      if (status_.ok()) graph.nodes.push_back(ReadNode(node, depth));
    }
    graph.tensors.reserve(graph.nodes.size() + graph.inputs.size());
    for (const Token& tensor : Members(Get(element, "tensor_values"))) {
      if (status_.ok()) graph.tensors.try_emplace(tensor.key(), ReadMeta(tensor));
    }
    for (const char* const key : {"sym_int_values", "sym_bool_values", "sym_float_values"}) {
      const Token* const symbols = Find(element, key);
      for (const Token& symbol : Members(symbols == nullptr ? kEmpty : *symbols)) {
        graph.symbols[symbol.key()] = ReadSymbolic(symbol);
      }
    }
    return &graph;
  }

  std::vector<Port> ReadPorts(const Token& list) {
    std::vector<Port> ports;
    for (const Token& item : Items(list)) {
      const auto [kind, spec] = Choice(item);
      Port& port = ports.emplace_back(Port{kind});
      for (const char* const key :
           {"parameter_name", "buffer_name", "tensor_constant_name", "user_input_name"}) {
        if (const Token* const name = Find(*spec, key)) port.target = Text(*name);
      }
    }
    return ports;
  }

  Model& model_;
  absl::Status status_;
  absl::string_view key_;  // the last that was looked up
};

absl::Status CheckContainer(Zip& zip) {
  if (zip.Has("data.pkl")) {
    return Invalid("",
                   "this is a pickle from torch.save or torch.jit.save, which spmd never runs; ",
                   "write the model with torch.export.save");
  }
  if (zip.Has("serialized_exported_program.json")) {
    return Invalid("",
                   "this archive has the layout of an older PyTorch; export it with a newer one");
  }
  if (!zip.Has("archive_format")) {
    return Invalid("",
                   "this zip is no torch.export archive, since it has no member archive_format");
  }
  constexpr std::pair<const char*, const char*> kMarks[] = {
      {"archive_format", "pt2"}, {"archive_version", "0"}, {"byteorder", "little"}};
  constexpr int kLongestMark = 64;
  for (const auto& [member, wanted] : kMarks) {
    SPMD_ASSIGN_OR_RETURN(const std::string mark, zip.Read(member, kLongestMark));
    if (absl::StripAsciiWhitespace(mark) == wanted) continue;
    return Invalid(
        member, "is \"", absl::CHexEscape(mark), "\", but spmd reads only \"", wanted,
        "\"; a newer PyTorch, or another program or kind of machine, wrote this archive");
  }
  if (zip.Has(kModelMember)) return absl::OkStatus();
  return Invalid("", "the archive has no ", kModelMember,
                 "; it may hold only compiled code. Write it with torch.export.save");
}

}  // namespace

absl::Status ReadModel(Zip& zip, Model& model) {
  SPMD_RETURN_IF_ERROR(CheckContainer(zip));
  ModelReader reader(model);
  SPMD_RETURN_IF_ERROR(
      reader.ReadMember(zip, kModelMember, [&](const Token& root) { reader.ReadProgram(root); }));
  for (const char* const kind : {"weights", "constants"}) {
    const std::string folder = absl::StrCat("data/", kind, "/");
    if (zip.Has(folder + "model.pt")) {
      return Invalid(folder + "model.pt",
                     "is a pickle, which spmd never runs; export the model with a newer PyTorch");
    }
    SPMD_RETURN_IF_ERROR(
        reader.ReadMember(zip, absl::StrCat(folder, "model_", kind, "_config.json"),
                          [&](const Token& root) { reader.ReadPayloads(root, folder); }));
  }
  return absl::OkStatus();
}

}  // namespace spmd::pt2
