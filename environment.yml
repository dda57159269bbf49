# All that redco is built from, with Parquet, for a user without root. docs/install.md has the commands.
name: redco
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - binutils
  - cmake >=3.22
  - ninja
  - ccache
  - pkg-config
  - openmpi 4.*
  - onednn * omp_*
  - libhwy
  - libhwloc
  - libxml2-devel  # hwloc.pc names it
  - cli11
  - yaml-cpp
  - nlohmann_json
  - fmt 10.*  # later ones make fmt/core.h slow to compile, or deprecate it
  - libcurl
  - openssl
  - oniguruma
  - libutf8proc
  - xxhash
  - zlib
  - zstd
  - libarchive
  - libpng
  - libjpeg-turbo
  - libparquet
