find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
armature_library(tool SOURCES ${sources} PUBLIC armature_runtime armature_formats
                 PRIVATE armature_frontend nlohmann_json::nlohmann_json)
target_compile_definitions(armature_tool PRIVATE ARMATURE_VERSION="${PROJECT_VERSION}")
armature_program(armature-model SOURCES main.cc USES armature_tool CLI11::CLI11)
# The time goes in the engine, and this code compiles twice as fast so.
target_compile_options(armature_tool PRIVATE -O1)
target_compile_options(armature-model PRIVATE -O1 -fno-inline)
