find_package(nlohmann_json REQUIRED)

spmd_library(rules
  SUBFOLDERS engine families meaning spec
  PUBLIC spmd::core
  PRIVATE absl::function_ref nlohmann_json::nlohmann_json)

# The catalogue is compiled in, so that the library needs no file at run time.
spmd_embed(${PROJECT_SOURCE_DIR}/rule_specs/*.json generated/catalogue.inc)
target_include_directories(spmd_rules PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
