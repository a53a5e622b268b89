# Stands in for a download of Eigen, and makes the same targets.
add_library(eigen INTERFACE)
add_library(Eigen3::Eigen ALIAS eigen)
target_include_directories(eigen SYSTEM INTERFACE ${OWN_EIGEN})
