#pragma once

// This build's kernels; kernels.h has their contracts.

#include "lambent/kernels/kernels.h"

namespace lambent::kernels::LAMBENT_ISA {

void matmul(const Matmul& args);
void attention(const Attention& args);
void attention_backward(const Attention& args, const AttentionGradients& gradients);
void norm(const Norm& args);
void norm_backward(const Norm& args, const NormGradients& gradients);
void activate(const Activate& args);
void activate_backward(const Activate& args, const ActivateGradients& gradients);
void rotate(const Rotate& args);
void cross_entropy(const CrossEntropy& args);
void sum_rows(const SumRows& args);

void sum_arrays(const SumArrays& arguments);

}  // namespace lambent::kernels::LAMBENT_ISA
