find_package(spdlog REQUIRED)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

armature_library(telemetry PUBLIC armature_tensor PkgConfig::Prometheus PRIVATE armature_host spdlog::spdlog nlohmann_json::nlohmann_json)
target_compile_definitions(armature_telemetry PUBLIC ARMATURE_VERSION="${PROJECT_VERSION}")
