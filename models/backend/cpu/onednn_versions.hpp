#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace gpuaccept::models::cpu {

/// oneDNN 2 describes an operation first and its primitive after; oneDNN 3 does both at once.
/// `hint` holds the forward primitive's descriptor for a backward one, and nothing otherwise.
template <typename Primitive, typename... Hint, typename... Operation>
typename Primitive::primitive_desc describe_primitive(const dnnl::engine& engine,
                                                      const dnnl::primitive_attr& attributes,
                                                      const std::tuple<Hint...>& hint, const Operation&... operation) {
  using Description = typename Primitive::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
  return Description(engine, operation..., std::get<Hint>(hint)..., attributes);
#else
  return Description(typename Primitive::desc(operation...), attributes, engine, std::get<Hint>(hint)...);
#endif
}

}  // namespace gpuaccept::models::cpu
