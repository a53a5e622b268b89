# The last steps of adding posenc. Inside another project they run at the end of its top folder.
cmake_policy(VERSION 3.21...3.31)
enable_language(CXX)
include(${CMAKE_CURRENT_LIST_DIR}/eigen.cmake)
posenc_add_kernels(${CMAKE_CURRENT_LIST_DIR}/../src/compiled.cpp)
