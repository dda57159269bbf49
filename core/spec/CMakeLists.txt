pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)
if(REDCO_PORTABLE)
  # It throws, so it must share the program's runtime.
  set_property(TARGET PkgConfig::yaml PROPERTY INTERFACE_LINK_LIBRARIES ${yaml_LIBDIR}/libyaml-cpp.a)
endif()
redco_library(spec USES redco_base PRIVATE PkgConfig::yaml)
