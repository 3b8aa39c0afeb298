armature_test(host armature_host)
