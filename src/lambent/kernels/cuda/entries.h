#pragma once

// kernels.h has the contracts.

#include "lambent/kernels/kernels.h"

namespace lambent::kernels::cuda {

const CardTable* table();

void norm(const Norm& args);
void norm_backward(const Norm& args, const NormGradients& gradients);
void activate(const Activate& args);
void activate_backward(const Activate& args, const ActivateGradients& gradients);
void rotate(const Rotate& args);
void cross_entropy(const CrossEntropy& args);
void sum_rows(const SumRows& args);

void square_sums(const Updates& updates);
void measure_updates(const Updates& updates);
void apply_updates(const Updates& updates);

}  // namespace lambent::kernels::cuda
