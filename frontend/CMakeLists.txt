find_package(nlohmann_json 3.10 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(ZLIB REQUIRED)
# The archive comes first, since each shared library lengthens every start of spmd.
find_library(SPMD_MINIZIP NAMES libminizip.a minizip REQUIRED)

spmd_library(frontend
  SUBFOLDERS plan pt2
  PUBLIC spmd::validate
  PRIVATE nlohmann_json::nlohmann_json ${SPMD_MINIZIP} ZLIB::ZLIB)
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

# So is the ATen mapping.
spmd_embed(${PROJECT_SOURCE_DIR}/rule_specs/aten/*.json generated/aten.inc)
set_property(SOURCE pt2/mapping.cc PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)
