#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {

extern const Table kTable{
    .matmul = matmul,
    .attention = attention,
    .attention_backward = attention_backward,
    .norm = norm,
    .norm_backward = norm_backward,
    .activate = activate,
    .activate_backward = activate_backward,
    .rotate = rotate,
    .cross_entropy = cross_entropy,
    .sum_rows = sum_rows,
    .sum_arrays = sum_arrays,
    .square_sum = square_sum,
    .adam_step = adam_step,
    .adam_advance = adam_advance,
    .adam_apply = adam_apply,
    .momentum_norms = momentum_norms,
    .momentum_step = momentum_step,
};

}  // namespace lambent::kernels::LAMBENT_ISA
