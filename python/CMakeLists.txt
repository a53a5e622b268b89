# The extension module of the Python package. pip runs this, through ../pyproject.toml.
cmake_minimum_required(VERSION 3.21...3.31)
project(posenc_python LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_subdirectory(.. posenc)
include(../cmake/dependencies.cmake)

nanobind_add_module(_core NOMINSIZE src/attention.cpp src/caches.cpp src/config.cpp
                    src/encodings.cpp src/module.cpp src/threads.cpp)
target_compile_options(_core PRIVATE $<IF:$<BOOL:${MSVC}>,/bigobj,-O2>)
target_link_libraries(_core PRIVATE posenc::compiled nlohmann_json::nlohmann_json Threads::Threads)
nanobind_add_stub(stubs MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core>
                  DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION posenc)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION posenc)
