armature_library(host PUBLIC absl::strings absl::span Threads::Threads)
