add_executable(list_saved_names list_saved_names.cc)
target_link_libraries(list_saved_names PRIVATE armature_ops)
target_compile_options(list_saved_names PRIVATE -O0)

# test_installing.py builds these against the installed package. They are named here for the linter.
add_library(installed_users OBJECT EXCLUDE_FROM_ALL client_user.cc engine_user.cc)
target_link_libraries(installed_users PRIVATE armature_engine armature_client)
set_target_properties(installed_users PROPERTIES UNITY_BUILD OFF)
