# All that redco is built from, for an old system or a user without root. docs/install.md has the commands.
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
  - cli11
  - yaml-cpp
  - nlohmann_json
  - fmt
  - libcurl
  - openssl
  - oniguruma
  - libutf8proc
  - xxhash
  - zlib
  - zstd
  - libarchive
  - liblzma-devel
  - libpng
  - libjpeg-turbo
  - pip
  - pip:
      - pyarrow==27.0.0
