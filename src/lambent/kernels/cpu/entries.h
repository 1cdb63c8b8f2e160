#pragma once

// The kernels for the CPU alone.

#include "lambent/kernels/formulas/entries.h"

namespace lambent::kernels::LAMBENT_ISA {

void matmul(const Matmul& args);
void attention(const Attention& args);
/// Without dropout or accumulation.
void attention_for_one_query(const Attention& args);
void attention_backward(const Attention& args, const AttentionGradients& gradients);
void sum_arrays(const SumArrays& arguments);

}  // namespace lambent::kernels::LAMBENT_ISA
