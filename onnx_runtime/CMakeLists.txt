# The operator library for ONNX Runtime. It holds its own copy of the C library, and is not linked
# to ONNX Runtime, which hands it a table of functions. So it loads into any release that is at
# least as new as the headers.
find_path(POSENC_ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder of ONNX Runtime's headers, of release 1.20 or later")

add_library(posenc_onnxruntime MODULE library.cpp)
target_compile_features(posenc_onnxruntime PRIVATE cxx_std_20)
target_include_directories(posenc_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(posenc_onnxruntime SYSTEM PRIVATE ${POSENC_ONNXRUNTIME_HEADERS})
target_link_libraries(posenc_onnxruntime PRIVATE posenc::c_static)
target_compile_options(posenc_onnxruntime PRIVATE "$<IF:$<BOOL:${MSVC}>,/EHsc,-fexceptions>")
# The Python package looks for this one name on every system.
set_target_properties(posenc_onnxruntime PROPERTIES PREFIX lib SUFFIX .so)
if(APPLE)
  target_link_options(posenc_onnxruntime PRIVATE "LINKER:-exported_symbol,_RegisterCustomOps")
elseif(NOT WIN32)
  target_link_options(posenc_onnxruntime PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

if(POSENC_INSTALL)
  install(TARGETS posenc_onnxruntime LIBRARY DESTINATION lib COMPONENT onnxruntime)
endif()
