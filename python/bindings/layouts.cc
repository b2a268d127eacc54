// Mesh and Layout.
#include <algorithm>

#include "absl/hash/hash.h"
#include "objects.h"

#include "spmd/frontend/reshard_drawing.h"
#include "spmd/frontend/tensor_json.h"
#include "spmd/pieces.h"
#include "spmd/region.h"
#include "spmd/text.h"

namespace spmd::python {
namespace {

using Ids = std::vector<int64_t>;

MeshObject NewMesh(Ids shape, std::vector<std::string> axes, std::optional<Ids> devices) {
  return {std::make_shared<Mesh>(
      Take(Mesh::Make(std::move(shape), std::move(axes), std::move(devices).value_or(Ids()))))};
}

Ids DeviceIds(const Mesh& mesh) {
  Ids ids(mesh.size());
  for (int64_t position = 0; position < mesh.size(); ++position) {
    ids[position] = mesh.DeviceAt(position);
  }
  return ids;
}

int64_t PositionOf(const Mesh& mesh, int64_t device) {
  const Ids& ids = mesh.devices();
  const int64_t position = ids.empty() ? device : std::ranges::find(ids, device) - ids.begin();
  if (position < 0 || position >= mesh.size()) {
    Raise(Invalid("device", "the mesh ", ToText(mesh), " has no device ", device));
  }
  return position;
}

bool Same(const Mesh& a, const Mesh& b) { return a.SameGrid(b) && a.names() == b.names(); }

std::string Repr(nb::handle value) { return nb::repr(value).c_str(); }

std::string Repr(const Mesh& mesh) {
  return absl::StrCat("Mesh(", mesh.rank() == 0 ? "[]" : Repr(nb::cast(ToText(mesh))),
                      mesh.devices().empty() ? "" : ", devices=" + Repr(nb::cast(mesh.devices())),
                      ")");
}

void BindMesh(nb::module_& module) {
  using Self = const MeshObject&;
  nb::class_<MeshObject>(module, "Mesh", "Devices arranged in a grid. It is immutable.")
      .def(
          "__init__",
          [](MeshObject* self, const std::string& text, std::optional<Ids> devices) {
            const Mesh grid = Take(ParseMesh(text));
            new (self) MeshObject(NewMesh(grid.shape(), grid.names(), std::move(devices)));
          },
          "text"_a, nb::kw_only(), "devices"_a = nb::none(),
          "From the short notation, such as 'dp=2,tp=4' or '2x4'.")
      .def(
          "__init__",
          [](MeshObject* self, Ids shape, std::optional<std::vector<std::string>> axes,
             std::optional<Ids> devices) {
            new (self) MeshObject(NewMesh(std::move(shape),
                                          std::move(axes).value_or(std::vector<std::string>()),
                                          std::move(devices)));
          },
          "shape"_a, "axes"_a = nb::none(), "devices"_a = nb::none(),
          "From the sizes of the axes, their names, and the devices' ids in row-major order.")
      .def_prop_ro(
          "shape", [](Self self) { return TupleOf(self.mesh->shape()); }, "The sizes of the axes.")
      .def_prop_ro(
          "axes", [](Self self) { return self.mesh->names(); },
          "The names of the axes; empty if they go by index.")
      .def_prop_ro(
          "devices", [](Self self) { return DeviceIds(*self.mesh); },
          "The devices' ids, in row-major order.")
      .def_prop_ro(
          "size", [](Self self) { return self.mesh->size(); }, "The number of devices.")
      .def(
          "__eq__", [](Self a, Self b) { return Same(*a.mesh, *b.mesh); }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](Self self) { return absl::HashOf(self.mesh->shape()); })
      .def("__str__", [](Self self) { return ToText(*self.mesh); })
      .def("__repr__", [](Self self) { return Repr(*self.mesh); })
      .def("__reduce__", [](Self self) -> nb::typed<nb::tuple, nb::any, nb::ellipsis> {
        const Mesh& mesh = *self.mesh;
        return nb::make_tuple(nb::type<MeshObject>(),
                              nb::make_tuple(mesh.shape(), mesh.names(), mesh.devices()));
      });
}

LayoutObject NewLayout(const MeshObject& mesh, const Ids& shape, nb::handle dims_mapping,
                       nb::handle dtype, nb::handle partial, nb::handle reduce) {
  nb::dict members;
  members["shape"] = shape;
  members["dtype"] = DTypeText(dtype);
  members["dims_mapping"] = dims_mapping;
  members["partial"] = partial;
  members["reduce"] = nb::str(reduce);
  JsonDocument document;
  const std::string text = JsonText(members);
  return {mesh.mesh, Take(ReadTensor(Take(document.Parse(text)), *mesh.mesh))};
}

nb::object Members(const LayoutObject& self) {
  std::string text;
  JsonWriter json(text);
  WriteTensor(self.tensor, *self.mesh, json);
  return FromJson(text);
}

std::string Text(const LayoutObject& self) { return ToText(self.tensor, *self.mesh); }

const Shape& KnownShape(const LayoutObject& self) {
  if (Elements(self.tensor.shape) == kUnknown) {
    Raise(Invalid("shape", "the shards of ", Text(self), " are not known until its sizes are"));
  }
  return self.tensor.shape;
}

std::vector<std::vector<std::pair<int64_t, int64_t>>> RegionOf(const LayoutObject& self,
                                                               int64_t device) {
  std::vector<std::vector<std::pair<int64_t, int64_t>>> region;
  for (const Intervals& intervals : HeldRegion(KnownShape(self), self.tensor.layout, *self.mesh,
                                               PositionOf(*self.mesh, device))) {
    auto& pairs = region.emplace_back();
    for (Interval interval : intervals) pairs.emplace_back(interval.begin, interval.end);
  }
  return region;
}

std::vector<bool> Evenness(const TensorSpec& tensor) {
  std::vector<bool> even(tensor.rank());
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    even[dim] = IsEven(tensor.shape[dim], tensor.layout.cuts(dim));
  }
  return even;
}

std::string Drawing(const LayoutObject& self) {
  const bool known = Elements(self.tensor.shape) != kUnknown;
  return absl::StrCat(Text(self), " on ", ToText(*self.mesh), "\n",
                      known ? Draw(self.tensor.shape, {*self.mesh, self.tensor.layout}) : "");
}

void BindLayout(nb::module_& module) {
  using Self = const LayoutObject&;
  using List = nb::typed<nb::list, nb::any>;
  nb::class_<LayoutObject>(module, "Layout",
                           "How a tensor of one shape and dtype lies on a mesh. It is immutable.")
      .def(
          "__init__",
          [](LayoutObject* self, const MeshObject& mesh, const std::string& text) {
            new (self) LayoutObject{mesh.mesh, Take(ParseTensor(text, *mesh.mesh))};
          },
          "mesh"_a, "text"_a, "From the short notation, such as 'bf16[64@dp,32]+sum(tp)'.")
      .def(
          "__init__",
          [](LayoutObject* self, const MeshObject& mesh, const Ids& shape, nb::handle dims_mapping,
             nb::handle dtype, nb::handle partial, nb::handle reduce) {
            new (self) LayoutObject(NewLayout(mesh, shape, dims_mapping, dtype, partial, reduce));
          },
          "mesh"_a, "shape"_a, "dims_mapping"_a = nb::none(), nb::kw_only(), "dtype"_a = "float32",
          "partial"_a = nb::none(), "reduce"_a = "sum",
          "From the members of a tensor in JSON. `dtype` may also be a framework's.")
      .def_prop_ro("mesh", [](Self self) { return MeshObject{self.mesh}; })
      .def_prop_ro(
          "shape", [](Self self) { return TupleOf(self.tensor.shape); },
          "The global shape, in which -1 is a size that is not known.")
      .def_prop_ro("dtype", [](Self self) { return std::string(Name(self.tensor.dtype)); })
      .def_prop_ro(
          "dims_mapping", [](Self self) { return nb::cast<List>(Members(self)["dims_mapping"]); },
          "For each dimension, its cuts from major to minor, with axes by index.")
      .def_prop_ro(
          "partial", [](Self self) { return nb::cast<List>(Members(self)["partial"]); },
          "The axes, by index, over which a reduction is pending.")
      .def_prop_ro(
          "reduce", [](Self self) { return std::string(Name(self.tensor.layout.reduce())); },
          "The kind of that reduction; 'sum' if there is none.")
      .def_prop_ro(
          "even", [](Self self) { return Evenness(self.tensor); },
          "For each dimension, whether every cut divides what it cuts.")
      .def(
          "local_shape",
          [](Self self, int64_t device) {
            return TupleOf(LocalShape(KnownShape(self), self.tensor.layout, *self.mesh,
                                      PositionOf(*self.mesh, device)));
          },
          "device"_a, "The shape of what the device with this id stores.")
      .def("region", RegionOf, "device"_a,
           "For each dimension, the (begin, end) intervals that the device with this id holds.")
      .def("draw", Drawing, "A picture, in text, of which devices hold which elements.")
      .def(
          "__eq__", [](Self a, Self b) { return a.tensor == b.tensor && Same(*a.mesh, *b.mesh); },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](Self self) { return absl::HashOf(self.tensor.shape, self.tensor.layout); })
      .def("__str__", Text)
      .def("__repr__",
           [](Self self) {
             return absl::StrCat("Layout(", Repr(*self.mesh), ", ", Repr(nb::cast(Text(self))),
                                 ")");
           })
      .def("_repr_html_", [](Self self) { return Preformatted(Drawing(self)); })
      .def("__reduce__", [](Self self) -> nb::typed<nb::tuple, nb::any, nb::ellipsis> {
        return nb::make_tuple(nb::type<LayoutObject>(),
                              nb::make_tuple(MeshObject{self.mesh}, Text(self)));
      });
}

}  // namespace

void BindLayouts(nb::module_& module) {
  BindMesh(module);
  BindLayout(module);
}

}  // namespace spmd::python
