#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/platform.h"

namespace lambent::kernels::cuda {
namespace {

__global__ void nothing() {}

bool run_here() {
  current_stream();
  return can_launch(nothing);
}

constexpr CardTable kTable{
    .operations = {.norm = norm,
                   .norm_backward = norm_backward,
                   .activate = activate,
                   .activate_backward = activate_backward,
                   .rotate = rotate,
                   .cross_entropy = cross_entropy,
                   .sum_rows = sum_rows},
    .run_here = run_here,
    .square_sums = square_sums,
    .measure_updates = measure_updates,
    .apply_updates = apply_updates,
};

}  // namespace

const CardTable* table() { return &kTable; }

}  // namespace lambent::kernels::cuda
