#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/formulas/update.h"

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
    .begin_update = begin_update,
    .measure_update = measure_update,
    .set_rate = set_rate,
    .apply_update = apply_update,
};

}  // namespace lambent::kernels::LAMBENT_ISA
