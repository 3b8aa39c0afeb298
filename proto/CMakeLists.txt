# The generators run on the build machine, so they are found as programs: the targets that the libraries' own CMake
# packages offer would be the wrong architecture's in a cross build.
find_program(ARMATURE_PROTOC protoc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_program(ARMATURE_GRPC_PLUGIN grpc_cpp_plugin REQUIRED NO_CMAKE_FIND_ROOT_PATH)
pkg_check_modules(Protobuf REQUIRED IMPORTED_TARGET GLOBAL protobuf)
pkg_check_modules(Grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(protos proto/model_config.proto proto/inference.proto proto/health.proto)
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE sources)
list(APPEND sources ${generated}/proto/inference.grpc.pb.cc ${generated}/proto/health.grpc.pb.cc)
list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
list(TRANSFORM protos PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND ${ARMATURE_PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=${ARMATURE_GRPC_PLUGIN} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating the protocol's C++ code")

armature_library(proto SOURCES ${sources} PUBLIC PkgConfig::Grpc PkgConfig::Protobuf)
target_include_directories(armature_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
# Stubs are thin wrappers round many templates: -O2 would double their compile time and gain nothing.
target_compile_options(armature_proto PRIVATE $<$<CONFIG:Release>:-O1>)
# protoc gives its tables the same names in every file.
set_target_properties(armature_proto PROPERTIES UNITY_BUILD OFF)
