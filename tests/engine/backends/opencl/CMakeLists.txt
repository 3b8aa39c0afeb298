add_subdirectory(faults)
# The shim comes first, so that it stands in front of the loader.
armature_test(opencl_backend opencl_faults armature_opencl armature_random_graphs)
target_link_options(opencl_backend_test PRIVATE LINKER:--no-as-needed)

find_program(OCLGRIND oclgrind)
if(OCLGRIND)
  foreach(suite Kernels Variants)
    # Inlining a function that returns a struct leaves an intrinsic that Oclgrind cannot run.
    add_test(NAME Oclgrind.${suite}AreClean
             COMMAND ${OCLGRIND} --build-options -fno-inline --data-races --check-api --max-errors 5
                     $<TARGET_FILE:opencl_backend_test> --gtest_filter=*${suite}.*)
    # It reports what it finds, but leaves the exit status alone.
    set_tests_properties(Oclgrind.${suite}AreClean PROPERTIES LABELS opencl_backend
                         FAIL_REGULAR_EXPRESSION "Invalid (read|write)|data race|divergence|Oclgrind - |OCLGRIND|Kernel: ")
  endforeach()
endif()
