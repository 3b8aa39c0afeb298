find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
armature_library(command SOURCES ${sources} PUBLIC armature_client armature_formats absl::strings absl::str_format
                 PRIVATE armature_tensor nlohmann_json::nlohmann_json PkgConfig::httplib)
armature_program(armature SOURCES main.cc USES armature_command CLI11::CLI11)
# Parsing flags takes no time to run, and half as long to compile this way.
target_compile_options(armature PRIVATE -O1 -fno-inline)
