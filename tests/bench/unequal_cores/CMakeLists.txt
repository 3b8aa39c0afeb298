armature_program(unequal-cores SOURCES unequal_cores.cc slowing.cc USES armature_scheduler armature_tool)

# The linker sends Team::Run and Executor::Run through slowing.cc. Their symbols hold Abseil's version.
find_file(ABSL_OPTIONS_HEADER absl/base/options.h REQUIRED)
file(STRINGS ${ABSL_OPTIONS_HEADER} version REGEX "^#define ABSL_OPTION_INLINE_NAMESPACE_NAME ")
string(REGEX REPLACE ".* " "" version "${version}")
string(LENGTH "${version}" length)
set(absl N4absl${length}${version})
set(share _ZN8armature4Team3RunElNS0_5GrainE${absl}11FunctionRefIFvlliEEE)
string(CONCAT run _ZN8armature8Executor3RunERKNS_5ModelE${absl}4SpanIKNS_10TensorViewEEE
       NS5_11FunctionRefIFNS5_8StatusOrIPvEEiRKNS_10TensorInfoEEEERKNS_10RunOptionsE)
target_compile_definitions(unequal-cores PRIVATE SHARE="${share}" RUN="${run}")
target_link_options(unequal-cores PRIVATE LINKER:--wrap=${share},--wrap=${run})
