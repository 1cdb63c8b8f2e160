#pragma once

// The kernels' contracts: raw pointers and sizes, with no tensors and no checks. Each kernel
// threads itself, and its result does not depend on which thread ran what.

#include <cstdint>

namespace lambent::kernels {

/// Numbers in fp32 or bf16. Null data means that an optional argument is absent.
struct Array {
  void* data = nullptr;
  bool bf16 = false;

  [[gnu::always_inline]] explicit operator bool() const { return data != nullptr; }
  [[gnu::always_inline]] Array operator+(int64_t count) const {
    return {data != nullptr ? static_cast<char*>(data) + count * (bf16 ? 2 : 4) : nullptr, bf16};
  }
};

/// Rows `stride` apart. A transposed matrix has its columns there.
struct Matrix {
  Array values;
  int64_t stride = 0;
  bool transposed = false;
};

/// Off when token_keys is null. See base/random.h.
struct Dropout {
  const uint32_t* token_keys = nullptr;
  uint32_t site = 0;
  uint32_t threshold = 0;
  float scale = 1;
};

/// out[m, n] = a[m, k] b[k, n] + bias, summed in fp32. a and b have one type, and k > 0.
struct Matmul {
  int64_t m, n, k;
  Matrix a, b;
  Matrix out;  ///< not transposed
  const float* bias;
  bool accumulate;  ///< add to out, which is then fp32
};

/// [batch, heads, length, width], with the width contiguous.
struct Heads {
  Array values;
  int64_t batch_stride = 0, head_stride = 0, token_stride = 0;
};

/// One document's queries and keys. The last query stands at the last key's position.
struct Document {
  int64_t batch;
  int64_t first_query, queries;
  int64_t first_key, keys;
};

/// One key head of a document, and every `parts`-th block of the queries that share it.
struct AttentionTask {
  Document document;
  int64_t key_head;
  int64_t part, parts;
};

constexpr int64_t kQueryBlock = 64;

struct Attention {
  const AttentionTask* tasks;  ///< the parts of one key head stand together, in order
  int64_t task_count;
  int64_t heads, key_heads, length, width;
  float scale;
  bool causal;
  int64_t window;  ///< a query sees keys less than this far away
  Dropout dropout;
  Heads q, k, v, out;
  float* log_sum_exp;  ///< [batch, heads, length]
};

struct AttentionGradients {
  Heads out;                 ///< given
  const float* log_sum_exp;  ///< given, or null
  Heads q, k, v;
};

/// sum = residual + dropout(x); out = normalised(sum) * weight + bias. All rows are contiguous.
struct Norm {
  int64_t rows, width;
  bool centred;  ///< layer norm; otherwise RMS norm
  float eps;
  Dropout dropout;
  Array x, residual;
  const float *weight, *bias;  ///< optional
  Array sum;                   ///< absent when it would equal x
  Array out;
  float* statistics;  ///< [rows, 2]: mean and 1 / deviation
};

struct NormGradients {
  Array out, sum;  ///< given; sum is optional
  Array x, residual;
  float *weight, *bias;
};

enum class Activation : uint8_t { gelu, gelu_tanh, relu, silu };

/// out[rows, width] = f(x + bias). Gated, x is [rows, 2 width] and out = f(left) * right.
struct Activate {
  int64_t rows, width;
  Activation function;
  bool gated;
  Array x;
  const float* bias;
  Array out;
};

struct ActivateGradients {
  Array out;  ///< given
  Array x;
  float* bias;
};

/// Turns each pair (i, i + width / 2) of each head by its token's angle, or back when `inverse`.
struct Rotate {
  int64_t batch, heads, length, width;
  Heads x, out;
  const float *cos, *sin;  ///< [length, width / 2] for each sequence
  int64_t angle_batch_stride;
  bool inverse;
};

/// The loss of each row of logits, which it overwrites.
struct CrossEntropy {
  int64_t rows, classes;
  float* logits;
  int64_t stride;
  const int64_t* labels;
  float* losses;
  bool* hits;       ///< whether the label has the first largest logit
  Matrix gradient;  ///< of scale * loss; optional; its rows may start where those of logits do
  float scale;
};

/// out[columns] = the sum of the rows of x.
struct SumRows {
  int64_t rows, columns;
  Matrix x;
  float* out;
};

/// A stretch of one tensor and its optimizer state.
struct Weights {
  int64_t count;
  Array weight, gradient;
  float* residual;  ///< what rounding to bf16 took off the weight, or null
  float* first;     ///< first moment or momentum
  float* second;
  Array copy;  ///< also receives the new weight; optional
};

struct SquareSums {
  double weight = 0, update = 0;
};

/// g = gradient_scale g + coupled_decay w
/// m = beta1 m + gain1 g;  v = beta2 v + gain2 g g
/// u = correction1 m / (sqrt(correction2 v) + eps) + decay w
struct Adam {
  float gradient_scale, coupled_decay;
  float beta1, gain1, beta2, gain2;
  float correction1, correction2, eps, decay;
};

/// d = gain (gradient_scale g + decay w);  b = momentum b + d;  u = b, or d + momentum b
struct Momentum {
  float gradient_scale, decay, gain, momentum;
  bool nesterov;
};

/// One build of every kernel.
struct Table {
  void (*matmul)(const Matmul&);
  void (*attention)(const Attention&);
  void (*attention_backward)(const Attention&, const AttentionGradients&);
  void (*norm)(const Norm&);
  void (*norm_backward)(const Norm&, const NormGradients&);
  void (*activate)(const Activate&);
  void (*activate_backward)(const Activate&, const ActivateGradients&);
  void (*rotate)(const Rotate&);
  void (*cross_entropy)(const CrossEntropy&);
  void (*sum_rows)(const SumRows&);

  // These run on the calling thread: the optimizer spreads many tensors over the threads itself.
  double (*square_sum)(Array, int64_t count);
  /// Advances the moments and applies w -= rate u.
  void (*adam_step)(const Weights&, const Adam&, float rate);
  /// adam_step in two halves, for a rate that depends on the norms of w and u.
  SquareSums (*adam_advance)(const Weights&, const Adam&);
  void (*adam_apply)(const Weights&, const Adam&, float rate);
  /// Of w and of gradient_scale g + decay w.
  SquareSums (*momentum_norms)(const Weights&, float gradient_scale, float decay);
  void (*momentum_step)(const Weights&, const Momentum&, float rate);
};

}  // namespace lambent::kernels
