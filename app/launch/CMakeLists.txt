find_library(HWLOC_LIBRARY hwloc REQUIRED)
redco_library(launch USES redco_processes PRIVATE redco_mpi ${HWLOC_LIBRARY})
target_compile_definitions(redco_launch PRIVATE REDCO_MPIRUN="${REDCO_MPIRUN}")
