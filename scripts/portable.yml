# What scripts/package builds from. Every library here needs no more of a system than manylinux_2_28 promises, which
# is the reason for each pin: later builds want a newer C++ runtime, some of them by way of ICU.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc 14.*
  - gxx 14.*
  - sysroot_linux-64 2.28
  - binutils
  - cmake
  - ninja
  - pkg-config
  - patchelf
  - python 3.12.*
  - openmpi 4.1.6 hc5af2df_101
  - libhwy 1.2.*
  - libhwloc
  - libxml2-16 2.15.4 hbdfff7e_*
  - libcurl 8.21.0 hcf29cc6_*
  - cli11
  - yaml-cpp-static
  - nlohmann_json
  - fmt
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
