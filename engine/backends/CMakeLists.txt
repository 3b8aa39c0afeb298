armature_library(backends PUBLIC armature_graph armature_host Threads::Threads)
armature_subfolders()
