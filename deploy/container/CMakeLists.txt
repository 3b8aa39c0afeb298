armature_program(as-gpu-user SOURCES as_gpu_user.cc)
