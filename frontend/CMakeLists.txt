find_package(nlohmann_json 3.10 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

spmd_library(frontend
  SUBFOLDERS plan
  PUBLIC spmd::validate
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(spmd_frontend SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})

# The report's page is compiled in, so that the library needs no file at run time.
set(page "")
foreach(kind Html Css Js)
  string(TOLOWER plan/page/page.${kind} file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND page "constexpr char kPage${kind}[] = R\"page(${text})page\";\n")
endforeach()
file(CONFIGURE OUTPUT generated/page.inc CONTENT "@page@" @ONLY)
set_property(SOURCE plan/page.cc PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Linked last, for the functions that are declared but not yet written.
add_library(spmd_pending STATIC plan/pending/pending.cc)
target_include_directories(spmd_pending PRIVATE $<TARGET_PROPERTY:spmd_frontend,INCLUDE_DIRECTORIES>)
set_target_properties(spmd_pending PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(spmd_core INTERFACE $<BUILD_INTERFACE:spmd_pending>)
