# Each .cpp here is one program that takes no arguments, and runs as a test.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  posenc_add_program(${name} ${source})
  target_link_libraries(${name} PRIVATE nlohmann_json::nlohmann_json)
  add_test(NAME example.${name} COMMAND ${name})
endforeach()
