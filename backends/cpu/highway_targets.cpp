// The two functions of Highway's library that dispatch needs, for the portable build. Every packaged copy of that
// library needs a newer libgcc than an old system has. The features are those of hwy/ops/set_macros-inl.h.
#ifdef REDCO_PORTABLE
#include <hwy/targets.h>

namespace hwy {

int64_t SupportedTargets() {
  __builtin_cpu_init();
  int64_t targets = HWY_STATIC_TARGET;
  if (!__builtin_cpu_supports("x86-64-v3") || !__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul"))
    return targets;
  targets |= HWY_AVX2;
  if (!__builtin_cpu_supports("x86-64-v4")) return targets;
  targets |= HWY_AVX3;
  const bool has_bf16_set = __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vbmi") &&
                            __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("vaes") &&
                            __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bitalg") &&
                            __builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("gfni") &&
                            __builtin_cpu_supports("avx512bf16");
  if (has_bf16_set && __builtin_cpu_is("amd")) targets |= HWY_AVX3_ZEN4;
  if (has_bf16_set && __builtin_cpu_supports("avx512fp16")) targets |= HWY_AVX3_SPR;
  return targets;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
#endif
