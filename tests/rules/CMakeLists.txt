spmd_test(rules spmd::rules)

# It replaces operator new, which the sanitizers need for themselves.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=)
  set_source_files_properties(allocation_test.cc PROPERTIES HEADER_FILE_ONLY ON)
endif()
