armature_library(test_support PUBLIC armature_reference)
target_compile_options(armature_test_support PRIVATE $<$<CONFIG:Release>:-O1>)
