#pragma once

// The kernels' contracts: raw pointers and sizes, with no tensors and no checks. Each kernel
// threads itself, and its result does not depend on which thread ran what.

#include <cstddef>
#include <cstdint>

#include "lambent/base/arithmetic.h"

namespace lambent::kernels {

/// Numbers in fp32 or bf16. Null data means that an optional argument is absent.
struct Array {
  void* data = nullptr;
  bool bf16 = false;

  [[gnu::always_inline]] constexpr explicit operator bool() const { return data != nullptr; }
  [[gnu::always_inline]] constexpr Array operator+(int64_t count) const {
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

/// Some consecutive queries and keys of one document.
struct Document {
  int64_t batch;
  int64_t first_query, queries;
  int64_t first_key, keys;
  int64_t position = 0;      ///< of the first query, counted from the first of these keys
  int64_t key_position = 0;  ///< of the first key, in the document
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
  int64_t first_head;  ///< for dropout
  Heads q, k, v, out;
  float* log_sum_exp;  ///< [batch, heads, length]
  /// The results, or the gradients, already hold those for other keys, in fp32.
  bool accumulate;
};

struct AttentionGradients {
  Heads out;                 ///< given
  const float* log_sum_exp;  ///< given, or null
  Heads q, k, v;
};

/// For a row that is split over ranks, a kernel stops where it needs sums over the whole row, and
/// is called again once the ranks have combined them.
enum class Phase : uint8_t { whole, measure, apply };

/// sum = residual + gate * dropout(x); out = normalised(sum) * weight + bias. All rows are
/// contiguous.
struct Norm {
  int64_t rows, width;
  bool centred;  ///< layer norm; otherwise RMS norm
  float eps;
  Dropout dropout;
  Array x, residual;
  Array weight, bias;  ///< optional
  Array sum;           ///< absent when it would equal x
  Array out;
  /// [rows, 2]: mean and 1 / deviation. After `measure`: mean and variance.
  float* statistics;
  int64_t first_column = 0;  ///< for dropout
  Phase phase = Phase::whole;
  Array gate;              ///< optional
  bool normalises = true;  ///< otherwise out is the sum
};

struct NormGradients {
  Array out, sum;  ///< given; sum is optional
  Array x, residual;
  Array weight, bias, gate;
  float* means;  ///< [rows, 2], between phases: of the gradient, and of it times the normalised row
};

enum class Activation : uint8_t { gelu, gelu_tanh, relu, silu };

/// out[rows, width] = f(x + bias). Gated, x is [rows, 2 width] and out = f(left) * right.
struct Activate {
  int64_t rows, width;
  Activation function;
  bool gated;
  Array x, bias;
  Array out;
};

struct ActivateGradients {
  Array out;  ///< given
  Array x, bias;
};

/// Turns each pair (i, i + width / 2) of each head by its token's angle, or back when `inverse`.
struct Rotate {
  int64_t batch, heads, length, width;
  Heads x, out;
  const float *cos, *sin;  ///< [length, width / 2] for each sequence
  int64_t angle_batch_stride;
  bool inverse;
  bool neighbours;  ///< the pairs are (2 i, 2 i + 1) instead
};

struct SoftmaxRow {
  double top;      ///< the largest logit
  double log_sum;  ///< `apply` reads that of the whole row here
  double target;   ///< the label's logit, or minus infinity for a label outside these classes
  double hit;      ///< 1 if the label has the first largest logit
};

/// The softmax of each row of logits, which it overwrites. The loss is log_sum - target.
struct CrossEntropy {
  int64_t rows, classes;
  float* logits;
  int64_t stride;
  const int64_t* labels;
  SoftmaxRow* results;
  Matrix gradient;  ///< of scale * loss; optional; its rows may start where those of logits do
  float scale;
  Phase phase;
};

/// out[columns] = the sum of the rows of x.
struct SumRows {
  int64_t rows, columns;
  Matrix x;
  Array out;
};

/// out[length] = the sum of `count` arrays of its type, in their order and in fp32, over `divisor`.
struct SumArrays {
  const std::byte* const* parts;
  int64_t count, length;
  float divisor;
  Array out;  ///< may be one of the parts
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

/// r = coefficient |w| / (|u| + decay |w| + eps), within [least, most]; or 1 if either norm is 0
struct Trust {
  double coefficient, decay, eps, least, most;
};

/// One tensor's step: begin, measure all its stretches, set the rate, and apply it to them.
struct Update {
  Weights whole;
  float* step;
  bool adapts;  ///< otherwise r = 1, and there is nothing to measure
  Trust trust;
  double lr;
  /// With a second moment. The betas are for its corrections, and 0 turns those off.
  Adam adam;
  double beta1, beta2;
  /// Without one. It measures gradient_scale g + measured_decay w.
  Momentum momentum;
  float measured_decay;
  bool lr_in_momentum;

  bool has_second_moment;
  float rate;           ///< w -= rate u
  int64_t first_chunk;  ///< on a card, among those of all tensors
};

/// One build of every kernel. On a card, products and attention are left to the vendor's.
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

  // For the CPU alone. They run on the calling thread: the optimizer spreads its tensors itself.
  void (*sum_arrays)(const SumArrays&);
  double (*square_sum)(Array, int64_t count);
  /// Counts the step.
  void (*begin_update)(Update&, float gradient_scale);
  SquareSums (*measure_update)(const Update&, Range elements);
  /// Returns the trust ratio.
  double (*set_rate)(Update&, SquareSums);
  void (*apply_update)(const Update&, Range elements);
};

/// On a card, a block takes this many elements of a tensor.
constexpr int64_t kUpdateChunk = 16384;

/// Many tensors' updates. All of it is in the card's memory, and the host reads none of it.
struct Updates {
  Update* all;
  int64_t count, chunks;
  const float* gradient_scale;  ///< optional
  const bool* skip;             ///< optional; if true, nothing changes
  SquareSums* sums;             ///< for each tensor
  double* ratios;
};

/// The kernels for a card. They are queued on torch's current stream.
struct CardTable {
  Table operations;
  /// Whether they were built for the current card, and its driver takes them.
  bool (*run_here)();
  /// Of the gradients alone, into the sums' `update`.
  void (*square_sums)(const Updates&);
  void (*measure_updates)(const Updates&);
  void (*apply_updates)(const Updates&);
};

}  // namespace lambent::kernels
