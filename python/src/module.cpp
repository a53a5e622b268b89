// posenc._core. The Python files around it own the tables, make the outputs and run autograd.
#include "arrays.hpp"

namespace binding {
void bind_encodings(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_caches(nb::module_& module);
void bind_config(nb::module_& module);
void bind_threads(nb::module_& module);
}  // namespace binding

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  namespace pe = posenc;
  nb::set_leak_warnings(false);  // torch and pytest keep objects alive until the process ends.
  // nanobind turns an Error, which is a std::invalid_argument, into a ValueError.
  const nb::exception<pe::PoolFull> pool_full(module, "PoolFull", PyExc_ValueError);
  module.attr("version") =
      nb::make_tuple(POSENC_VERSION_MAJOR, POSENC_VERSION_MINOR, POSENC_VERSION_PATCH);
  module.def(
      "active_instruction_set", [] { return std::string(pe::active_instruction_set()); },
      "The instruction set that the kernels use on this CPU.");
  binding::bind_threads(module);
  binding::bind_encodings(module);
  binding::bind_attention(module);
  binding::bind_caches(module);
  binding::bind_config(module);
}
