// Modules, kernels and launches.
//
// Python judges an argument the first time that a parameter gets one of its kind. From then on,
// arrays and NumPy scalars of that kind go straight to the library.

#include <nanobind/stl/optional.h>

#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "client/python/native/bindings.h"

namespace outboard::python {
namespace {

// The base of DeviceArray.
struct Pointer {
  Pointer(nb::object handle, outboard_address address, nb::object kind)
      : owner(nb::cast<const AnyHandle*>(handle)),
        handle(std::move(handle)),
        address(address),
        kind(std::move(kind)) {}

  const AnyHandle* owner;
  nb::object handle;  // Keeps `owner`.
  outboard_address address;
  nb::object kind;  // Arrays that share it suit the same parameters.
};

class Kernel : public Handle<outboard_kernel, outboard_kernel_release> {
 public:
  Kernel(outboard_kernel* kernel, std::shared_ptr<Family> family)
      : Handle(kernel, std::move(family)),
        accepted(outboard_kernel_describe(kernel)->parameter_count) {}

  // For each parameter, the last Pointer::kind or type of scalar that passed unchanged.
  std::vector<nb::object> accepted;
};

std::unique_ptr<Module> Load(const Session& session, nb::handle source, bool is_path,
                             const nb::bytes& name, std::optional<uint32_t> optimization_level,
                             uint32_t max_registers, bool line_info, bool verbose_log) {
  const outboard_module_options options{sizeof options,
                                        name.c_str(),
                                        optimization_level.has_value(),
                                        optimization_level.value_or(0),
                                        max_registers,
                                        line_info,
                                        verbose_log};
  const View view(source);
  return std::make_unique<Module>(
      is_path ? Ask<outboard_module*>(session, outboard_module_load_file, view.data(), &options)
              : Ask<outboard_module*>(session, outboard_module_load, view.data(), view.size(),
                                      &options),
      session.family());
}

nb::tuple GetGlobal(const Module& module, const nb::bytes& symbol) {
  outboard_address address = 0;
  uint64_t size = 0;
  Block(&module, [&, held = module.Hold(), text = symbol.c_str()](int64_t timeout) {
    return outboard_module_get_global(held.get(), text, timeout, &address, &size);
  });
  return nb::make_tuple(address, size);
}

void SetDimensions(const char* what, nb::handle given, uint32_t (&dimensions)[3]) {
  dimensions[1] = dimensions[2] = 1;
  const auto take = [&](nb::handle size, size_t axis) {
    return PyLong_CheckExact(size.ptr()) && nb::try_cast(size, dimensions[axis]);
  };
  if (take(given, 0)) return;
  if (PyTuple_CheckExact(given.ptr())) {
    const size_t count = nb::len(given);
    size_t taken = 0;
    while (taken < count && taken < 3 && take(given[taken], taken)) ++taken;
    if (taken == count && count > 0) return;
  }
  // Python takes other kinds of integers, and explains what it refuses.
  const nb::object all =
      nb::module_::import_("outboard._arguments").attr("dimensions")(what, given);
  for (size_t i = 0; i < 3; ++i) dimensions[i] = nb::cast<uint32_t>(all[i]);
}

class Launcher {
 public:
  Launcher(nb::object kernel, nb::object stream, nb::handle grid, nb::handle block,
           uint32_t shared_bytes, nb::handle cluster, bool cooperative, nb::object convert,
           nb::object kept)
      : kernel_(std::move(kernel)),
        stream_(std::move(stream)),
        convert_(std::move(convert)),
        kept_(std::move(kept)),
        options_{.struct_size = sizeof options_,
                 .shared_bytes = shared_bytes,
                 .cooperative = cooperative} {
    SetDimensions("grid", grid, options_.grid);
    SetDimensions("block", block, options_.block);
    if (!cluster.is_none()) SetDimensions("cluster", cluster, options_.cluster);
  }

  void Launch(const nb::args& values) const {
    auto& kernel = nb::cast<Kernel&>(kernel_);
    const auto& stream = nb::cast<const Stream&>(stream_);
    std::vector<outboard_argument> arguments(values.size());
    std::string bytes;
    // With a wrong count, the library says what is expected, and looks no further.
    for (size_t i = 0; i < arguments.size() && arguments.size() == kernel.accepted.size(); ++i) {
      const size_t start = bytes.size();
      arguments[i].is_address = Append(kernel, i, values[i], bytes);
      arguments[i].size = bytes.size() - start;
    }
    const char* next = bytes.data();
    for (outboard_argument& argument : arguments) {
      argument.value = std::exchange(next, next + argument.size);
    }
    Queue(stream, [&, on = stream.Hold(), held = kernel.Hold()](int64_t timeout) {
      return outboard_stream_launch(on.get(), held.get(), &options_, arguments.data(),
                                    arguments.size(), timeout);
    });
    if (!kept_.is_none()) kept_.attr("append")(values);
  }

 private:
  static const Pointer* AsPointer(nb::handle value) {
    return nb::isinstance<Pointer>(value) ? nb::inst_ptr<Pointer>(value) : nullptr;
  }

  // Returns whether it is an address.
  bool Append(Kernel& kernel, size_t index, nb::handle value, std::string& bytes) const {
    const Pointer* pointer = AsPointer(value);
    const nb::handle kind = pointer != nullptr ? nb::handle(pointer->kind) : value.type();
    nb::object converted;
    if (!kind.is(kernel.accepted[index]) ||
        (pointer != nullptr && pointer->owner->family() != kernel.family())) {
      converted = convert_(index, value);
      if (converted.is(value)) kernel.accepted[index] = nb::borrow(kind);
      pointer = AsPointer(value = converted);
    }
    if (pointer == nullptr) {
      const View view(value);
      bytes.append(view.data(), view.size());
      return false;
    }
    pointer->owner->Share();  // The address of a freed array may be another's by now.
    bytes.append(reinterpret_cast<const char*>(&pointer->address), sizeof pointer->address);
    return true;
  }

  const nb::object kernel_;
  const nb::object stream_;
  const nb::object convert_;
  const nb::object kept_;
  outboard_launch_options options_;
};

}  // namespace

void BindLaunches(nb::module_& module) {
  nb::class_<Pointer>(module, "Pointer")
      .def(nb::init<nb::object, outboard_address, nb::object>(), nb::arg("handle"),
           nb::arg("address"), nb::arg("kind").none())
      .def_ro("_handle", &Pointer::handle)
      .def_ro("_address", &Pointer::address);
  module.def("load", Load, nb::arg("session"), nb::arg("source"), nb::arg("is_path"),
             nb::arg("name"), nb::arg("optimization_level").none(), nb::arg("max_registers"),
             nb::arg("line_info"), nb::arg("verbose_log"));
  nb::class_<Kernel, AnyHandle>(module, "Kernel").def("describe", [](const Kernel& on) {
    return ToPython(*outboard_kernel_describe(on.get()));
  });
  nb::class_<Module, AnyHandle>(module, "Module")
      .def("id", [](const Module& on) { return outboard_module_id(on.get()); })
      .def("log", [](const Module& on) { return Text(outboard_module_log(on.get())); })
      .def("symbols",
           [](const Module& on) {
             return Consume(Ask<const char* const*>(on, outboard_module_list_kernels));
           })
      .def("kernel",
           [](const Module& on, const nb::bytes& name) {
             return std::make_unique<Kernel>(
                 Ask<outboard_kernel*>(on, outboard_module_get_kernel, name.c_str()), on.family());
           })
      .def("variable", GetGlobal);
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<nb::object, nb::object, nb::handle, nb::handle, uint32_t, nb::handle, bool,
                    nb::object, nb::object>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("__call__", &Launcher::Launch);
}

}  // namespace outboard::python
