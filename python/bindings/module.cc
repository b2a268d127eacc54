// The module spmd._core: its errors, and the way into long calls and out of them.
#include <atomic>
#include <chrono>
#include <thread>

#include "objects.h"

namespace spmd::python {
namespace {

class Interruption {
 public:
  absl::Status Poll() {
    if (!stopped_ && std::this_thread::get_id() == caller_ && Clock::now() >= next_) {
      const nb::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) error_.emplace();
      stopped_ = error_.has_value();
      next_ = Clock::now() + std::chrono::milliseconds(50);
    }
    return stopped_ ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

  void Rethrow() {
    if (error_) throw *std::move(error_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Python handles signals on no other thread than the one that it runs.
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_;
  std::atomic<bool> stopped_ = false;
  std::optional<nb::python_error> error_;
};

class PollingBackend : public Backend {
 public:
  PollingBackend(Backend& backend, const Poll& poll) : backend_(backend), poll_(poll) {}

  std::string name() const override { return backend_.name(); }
  void Expect(int devices) override { backend_.Expect(devices); }
  absl::StatusOr<RunResult> Run(const Program& program, const ProgramInputs& inputs) override {
    SPMD_RETURN_IF_ERROR(poll_());
    return backend_.Run(program, inputs);
  }

 private:
  Backend& backend_;
  const Poll& poll_;
};

nb::object Imported(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

// A message may quote bytes of a file that are not UTF-8.
nb::object Decoded(absl::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace

Sizes TupleOf(absl::Span<const int64_t> sizes) {
  return nb::tuple(nb::cast(std::vector(sizes.begin(), sizes.end())));
}

void Raise(const absl::Status& error) {
  const nb::object type =
      Imported("spmd._errors", absl::IsUnavailable(error) ? "BackendError" : "Error");
  PyErr_SetObject(type.ptr(), type(Decoded(error.message()), Decoded(ErrorPath(error))).ptr());
  throw nb::python_error();
}

std::string JsonText(nb::handle value) {
  return nb::cast<std::string>(
      Imported("json", "dumps")(value, "default"_a = Imported("operator", "index")));
}

std::string DTypeText(nb::handle dtype) {
  return nb::str(nb::getattr(dtype, "__name__", dtype)).c_str();
}

nb::object FromJson(const std::string& text) { return Imported("json", "loads")(text); }

nb::dict AttrsOf(const Query& query) {
  const auto convert = []<typename T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return nb::none();
    } else {
      return nb::cast(value);
    }
  };
  nb::dict attrs;
  for (size_t i = 0; i < query.attrs.size(); ++i) {
    const AttrSpec& spec = query.op->attrs()[i];
    if (spec.type == AttrSpec::kUnused) continue;
    attrs[spec.name().c_str()] = std::visit(convert, spec.ValueOf(query.attrs[i]));
  }
  return attrs;
}

std::string Preformatted(const std::string& text) {
  return "<pre>" + nb::cast<std::string>(Imported("html", "escape")(text)) + "</pre>";
}

void RunReleased(absl::FunctionRef<absl::Status(const Poll&)> work) {
  Interruption interruption;
  absl::Status status;
  {
    const nb::gil_scoped_release released;
    status = work([&] { return interruption.Poll(); });
  }
  interruption.Rethrow();
  Check(status);
}

void RunOnBackend(const BackendOptions& options,
                  absl::FunctionRef<absl::Status(Backend&, const Poll&)> work) {
  RunReleased([&](const Poll& poll) -> absl::Status {
    SPMD_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, MakeBackend(options));
    PollingBackend polling(*backend, poll);
    return work(polling, poll);
  });
}

}  // namespace spmd::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  module.doc() = "The C++ library. Use it through the package spmd.";
  nanobind::set_leak_warnings(false);  // frameworks keep objects alive until the process ends
  module.def("version", [] { return SPMD_VERSION; });
  spmd::python::BindLayouts(module);
  spmd::python::BindRequests(module);
  spmd::python::BindChecks(module);
  spmd::python::BindPlans(module);
  spmd::python::BindPrograms(module);
}
