# The "train short, test long" experiment: docs/extrapolation.md.
posenc_add_program(extrapolation main.cpp settings.cpp)
target_link_libraries(extrapolation PRIVATE posenc_eigen_products CLI11::CLI11)
target_compile_definitions(extrapolation PRIVATE
  POSENC_DEFAULT_TEXT="${PROJECT_SOURCE_DIR}/build/corpus/kjv.txt"
  # Eigen's products then pack their operands on the stack, and a step allocates nothing.
  EIGEN_STACK_ALLOCATION_LIMIT=1048576)

add_test(NAME extrapolation
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:extrapolation>)
