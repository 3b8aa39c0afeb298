find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ARMATURE_RAPIDJSON rapidjson/reader.h REQUIRED)
find_library(ARMATURE_GRPC_REFLECTION grpc++_reflection REQUIRED)

armature_library(api PUBLIC armature_repository
                 PRIVATE armature_formats nlohmann_json::nlohmann_json OpenSSL::SSL ZLIB::ZLIB ${ARMATURE_GRPC_REFLECTION})
