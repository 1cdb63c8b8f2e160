#pragma once

// The kernels that every build has, for a CPU or a card. kernels.h has their contracts.

#include "lambent/kernels/kernels.h"

namespace lambent::kernels::LAMBENT_ISA {

void norm(const Norm& args);
void norm_backward(const Norm& args, const NormGradients& gradients);
void activate(const Activate& args);
void activate_backward(const Activate& args, const ActivateGradients& gradients);
void rotate(const Rotate& args);
void cross_entropy(const CrossEntropy& args);
void sum_rows(const SumRows& args);

}  // namespace lambent::kernels::LAMBENT_ISA
