# Names all the missing libraries at once, with the command that installs them.
set(missing "")
foreach(package IN ITEMS absl nlohmann_json CLI11 Eigen3 cereal ZLIB)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()
foreach(header IN ITEMS minizip/unzip.h rapidjson/reader.h)
  cmake_path(GET header PARENT_PATH package)
  find_path(SPMD_HEADERS_OF_${package} ${header})
  if(NOT SPMD_HEADERS_OF_${package})
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(missing)
  message(FATAL_ERROR "Building spmd needs these libraries, which were not found:${missing}
On Debian and Ubuntu, this installs them all:
  sudo apt-get install libabsl-dev nlohmann-json3-dev libcli11-dev libeigen3-dev libcereal-dev \
rapidjson-dev libminizip-dev zlib1g-dev
For libraries in another place, add its prefix to CMAKE_PREFIX_PATH in the environment.")
endif()
