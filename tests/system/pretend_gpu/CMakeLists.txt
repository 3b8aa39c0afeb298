find_package(OpenCL REQUIRED)
add_library(pretend_gpu SHARED pretend_gpu.cc)
target_include_directories(pretend_gpu PRIVATE ${OpenCL_INCLUDE_DIRS})
target_link_libraries(pretend_gpu PRIVATE ${CMAKE_DL_LIBS})
