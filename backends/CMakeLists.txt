add_subdirectory(cpu)
add_subdirectory(mpi)
add_subdirectory(threads)
