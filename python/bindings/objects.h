// What the Python objects hold, and what all bindings share. Exceptions exist only in this folder.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

#include "spmd/executor/backend.h"
#include "spmd/frontend/json.h"
#include "spmd/frontend/reshard_request.h"
#include "spmd/rules/infer.h"
#include "spmd/rules/registry.h"

namespace spmd::python {

namespace nb = nanobind;
using namespace nb::literals;

using SharedMesh = std::shared_ptr<const Mesh>;
// Empty for the built-in catalogue.
using SharedRegistry = std::shared_ptr<const Registry>;

inline const Registry& RegistryOf(const SharedRegistry& rules) {
  return rules ? *rules : Registry::Builtin();
}

struct MeshObject {
  SharedMesh mesh;
};

struct LayoutObject {
  SharedMesh mesh;
  TensorSpec tensor;
};

struct RulesObject {
  SharedRegistry registry;
  std::vector<std::string> files;
};

struct DecisionObject {
  SharedRegistry rules;  // which own the op
  SharedMesh mesh;
  Query query;
  Decision decision;
};

struct ReshardObject {
  ReshardRequest request;
  Plan plan;
};

struct VerdictObject {
  bool ok;
  double max_error;
  std::string reason;
  std::string text;
};

using Sizes = nb::typed<nb::tuple, int, nb::ellipsis>;
Sizes TupleOf(absl::Span<const int64_t> sizes);

// Data with named fields, for the package's own use.
using Plain = nb::any;
template <typename... Fields>
Plain Record(Fields&&... fields) {
  const nb::object type = nb::module_::import_("types").attr("SimpleNamespace");
  return nb::borrow<Plain>(type(std::forward<Fields>(fields)...));
}

// Raises spmd.Error, or spmd.BackendError.
[[noreturn]] void Raise(const absl::Status& error);
inline void Check(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}
template <typename T>
T Take(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Python's lists and dicts go through JSON, so they are read as the command line reads them.
std::string JsonText(nb::handle value);
// The name of a framework's dtype, which in NumPy and JAX may be a class.
std::string DTypeText(nb::handle dtype);
nb::object FromJson(const std::string& text);

// The attributes of `query` by name, without those that have no effect.
nb::dict AttrsOf(const Query& query);

// Shows `text` in a notebook as it is.
std::string Preformatted(const std::string& text);

// Fails from the moment that a signal handler has raised. Any thread may call it.
using Poll = std::function<absl::Status()>;

// Runs `work` with the GIL released, and raises its error or the one that interrupted it.
void RunReleased(absl::FunctionRef<absl::Status(const Poll&)> work);

// The same with a back end, each of whose runs polls first.
void RunOnBackend(const BackendOptions& options,
                  absl::FunctionRef<absl::Status(Backend&, const Poll&)> work);

void BindLayouts(nb::module_& module);
void BindRequests(nb::module_& module);
void BindChecks(nb::module_& module);
void BindPlans(nb::module_& module);
void BindPrograms(nb::module_& module);

}  // namespace spmd::python
