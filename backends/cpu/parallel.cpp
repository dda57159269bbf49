#include "backends/cpu/parallel.h"

#include <omp.h>

#include <atomic>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace redco::cpu {

#ifdef __SSE__
FlushDenormals::FlushDenormals() : saved_mode_(_mm_getcsr()) {
  constexpr unsigned kInputsAndResults = 0x8040;
  _mm_setcsr(saved_mode_ | kInputsAndResults);
}

FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_mode_); }
#else
FlushDenormals::FlushDenormals() = default;
FlushDenormals::~FlushDenormals() = default;
#endif

void run_pieces(int threads, int64_t pieces, PieceFunction function, const void* context) {
  if (threads == 1 || pieces == 1) {
    const FlushDenormals flush;
    for (int64_t piece = 0; piece < pieces; ++piece) function(context, piece, 0);
    return;
  }
  std::atomic<int64_t> next{0};
  // The team keeps its size even for fewer pieces, because OpenMP ends the threads that a team leaves out.
#pragma omp parallel num_threads(threads)
  {
    const FlushDenormals flush;
    for (int64_t piece = next++; piece < pieces; piece = next++) function(context, piece, omp_get_thread_num());
  }
}

}  // namespace redco::cpu
