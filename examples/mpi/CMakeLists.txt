# Built only where MPI is installed (Debian: libopenmpi-dev and openmpi-bin).
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "posenc: no MPI, so the sharded_attention example is left out")
  return()
endif()

posenc_add_program(sharded_attention sharded_attention.cpp)
target_link_libraries(sharded_attention PRIVATE MPI::MPI_CXX)

add_test(NAME example.sharded_attention
         COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:sharded_attention>)
# Open MPI counts two hardware threads of one core as one slot.
set_tests_properties(example.sharded_attention PROPERTIES PROCESSORS 2 TIMEOUT 120
                     ENVIRONMENT "OMP_NUM_THREADS=1;OMPI_MCA_rmaps_base_oversubscribe=1")
