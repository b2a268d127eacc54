add_test(NAME cli
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.sh $<TARGET_FILE:spmd>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

add_test(NAME catalogue
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/catalogue_test.sh $<TARGET_FILE:spmd>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

foreach(backend cpu mpi)
  add_test(NAME plan_${backend}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/plan_test.sh $<TARGET_FILE:spmd> ${backend}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(plan_${backend} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME docs
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docs_test.py $<TARGET_FILE:spmd>)

add_test(NAME limits
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/limits_test.py $<TARGET_FILE:spmd>)
set_tests_properties(limits PROPERTIES TIMEOUT 300)  # a batch that does not stream would hang

add_test(NAME page
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/page_test.sh $<TARGET_FILE:spmd>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(page PROPERTIES SKIP_RETURN_CODE 77)
