#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "lambent/kernels/runtime.h"
#include "lambent/optim/forms.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::optim {
namespace {

using kernels::SquareSums;

/// Tensors are cut at fixed places, so sums do not depend on the number of threads.
constexpr int64_t kChunk = 32768;
/// Both passes run over about this many elements at a time, so that the second finds them in cache.
constexpr int64_t kWavePerThread = 262144;

struct Chunk {
  size_t tensor;
  Range elements;
  SquareSums sums;
};

void append_chunks(std::vector<Chunk>& chunks, size_t tensor, int64_t size) {
  for (int64_t first = 0; first < size; first += kChunk) {
    chunks.push_back({tensor, {first, std::min(size, first + kChunk)}, {}});
  }
}

template <class Body>
void for_each_chunk(std::vector<Chunk>& chunks, bool backwards, const Body& body) {
  int64_t elements = 0;
  for (const Chunk& chunk : chunks) elements += chunk.elements.size();
  const int64_t count = std::ssize(chunks);
  const int64_t tasks = std::min(count, ceil_div(elements, 2 * kChunk));
  kernels::parallel_tasks(tasks, [&](int64_t task) {
    const Range mine = even_part(count, tasks, backwards ? tasks - 1 - task : task);
    for (int64_t i = mine.begin; i < mine.end; ++i) body(chunks[i]);
  });
}

/// One slot's update: measure() on every chunk, then set_ratio(), then apply() on every chunk.
class Update {
 public:
  /// Counts the step.
  Update(const kernels::Table& table, const Slot& slot, float gradient_scale)
      : table_(&table),
        lamb_(std::get_if<LAMBOptions>(slot.rule)),
        lars_(std::get_if<LARSOptions>(slot.rule)),
        scale_(gradient_scale),
        whole_{slot.weight.numel(),           ops::array(slot.weight),
               ops::array(slot.gradient),     ops::floats(slot.state.residual),
               ops::floats(slot.state.first), ops::floats(slot.state.second),
               ops::array(slot.copy)} {
    const double step = ++*ops::floats(slot.state.step);
    if (!slot.weight.is_inference()) slot.weight.unsafeGetTensorImpl()->bump_version();
    if (lamb_ == nullptr) return;
    const LAMBOptions& o = *lamb_;
    const auto correction = [&](double beta) {
      return static_cast<float>(o.bias_correction ? 1 / (1 - std::pow(beta, step)) : 1);
    };
    adam_ = {.gradient_scale = gradient_scale,
             .coupled_decay = static_cast<float>(o.decoupled_decay ? 0 : o.weight_decay),
             .beta1 = static_cast<float>(o.beta1),
             .gain1 = static_cast<float>(o.grad_averaging ? 1 - o.beta1 : 1),
             .beta2 = static_cast<float>(o.beta2),
             .gain2 = static_cast<float>(1 - o.beta2),
             .correction1 = correction(o.beta1),
             .correction2 = correction(o.beta2),
             .eps = static_cast<float>(o.eps),
             .decay = static_cast<float>(o.decoupled_decay ? o.weight_decay : 0)};
  }

  SquareSums measure(Range elements) const {
    if (!adapts()) return {};
    if (lamb_ != nullptr) return table_->adam_advance(part(elements), adam_);
    const auto decay = static_cast<float>(lars_->decay_in_norm ? lars_->weight_decay : 0);
    return table_->momentum_norms(part(elements), scale_, decay);
  }

  double set_ratio(double weight_squares, double update_squares) {
    const double weight = std::sqrt(weight_squares);
    const double update = std::sqrt(update_squares);
    if (!adapts() || weight == 0 || update == 0) return ratio_ = 1;
    if (lamb_ != nullptr) {
      return ratio_ = std::clamp(weight / update, lamb_->min_trust, lamb_->max_trust);
    }
    const double decay = lars_->decay_in_norm ? 0 : lars_->weight_decay;
    return ratio_ = lars_->trust_coefficient * weight / (update + decay * weight + lars_->eps);
  }

  void apply(Range elements) const {
    if (lamb_ != nullptr) {
      const auto kernel = adapts() ? table_->adam_apply : table_->adam_step;
      kernel(part(elements), adam_, static_cast<float>(lamb_->lr * ratio_));
      return;
    }
    const LARSOptions& o = *lars_;
    table_->momentum_step(part(elements),
                          {.gradient_scale = scale_,
                           .decay = static_cast<float>(o.weight_decay),
                           .gain = static_cast<float>(o.lr_in_momentum ? o.lr * ratio_ : ratio_),
                           .momentum = static_cast<float>(o.momentum),
                           .nesterov = o.nesterov},
                          static_cast<float>(o.lr_in_momentum ? 1 : o.lr));
  }

 private:
  bool adapts() const { return lamb_ != nullptr ? lamb_->adapt : lars_->adapt; }

  kernels::Weights part(Range elements) const {
    const int64_t at = elements.begin;
    const auto offset = [&](float* data) { return data != nullptr ? data + at : nullptr; };
    return {elements.size(),         whole_.weight + at,   whole_.gradient + at,
            offset(whole_.residual), offset(whole_.first), offset(whole_.second),
            whole_.copy + at};
  }

  const kernels::Table* table_;
  const LAMBOptions* lamb_;
  const LARSOptions* lars_;
  float scale_;
  kernels::Weights whole_;
  kernels::Adam adam_{};
  double ratio_ = 1;
};

}  // namespace

Tensor fused_square_sums(const kernels::Table& table, const Tensors& tensors) {
  std::vector<Chunk> chunks;
  for (size_t i = 0; i < tensors.size(); ++i) append_chunks(chunks, i, tensors[i].numel());
  for_each_chunk(chunks, /*backwards=*/false, [&](Chunk& chunk) {
    const kernels::Array values = ops::array(tensors[chunk.tensor]) + chunk.elements.begin;
    chunk.sums.update = table.square_sum(values, chunk.elements.size());
  });
  Tensor sums = at::zeros({std::ssize(tensors), 1}, at::kDouble);
  for (const Chunk& chunk : chunks) sums.data_ptr<double>()[chunk.tensor] += chunk.sums.update;
  return sums;
}

Tensor fused_step(const kernels::Table& table, std::span<const Slot> slots,
                  const StepOptions& options) {
  Tensor ratios = at::ones({std::ssize(slots)}, at::kDouble);
  if (options.skip.defined() && options.skip.item<double>() != 0) return ratios;
  const float scale = options.gradient_scale.defined() ? options.gradient_scale.item<float>() : 1;
  std::vector<Update> updates;
  for (const Slot& slot : slots) updates.emplace_back(table, slot, scale);

  const Tensor square_sums = at::zeros({std::ssize(slots), 2}, at::kDouble);
  auto* sums = square_sums.data_ptr<double>();
  // Shards go in one wave, for the sake of one collective.
  const int64_t wave =
      options.sum_over_shards ? INT64_MAX : kWavePerThread * kernels::thread_count();
  size_t end = 0;
  do {
    const size_t begin = end;
    std::vector<Chunk> chunks;
    for (int64_t elements = 0; end < slots.size() && elements < wave; ++end) {
      append_chunks(chunks, end, slots[end].weight.numel());
      elements += slots[end].weight.numel();
    }
    for_each_chunk(chunks, /*backwards=*/false, [&](Chunk& chunk) {
      chunk.sums = updates[chunk.tensor].measure(chunk.elements);
    });
    for (const Chunk& chunk : chunks) {
      sums[2 * chunk.tensor] += chunk.sums.weight;
      sums[2 * chunk.tensor + 1] += chunk.sums.update;
    }
    if (options.sum_over_shards) options.sum_over_shards(square_sums);
    for (size_t i = begin; i < end; ++i) {
      ratios.data_ptr<double>()[i] = updates[i].set_ratio(sums[2 * i], sums[2 * i + 1]);
    }
    for_each_chunk(chunks, /*backwards=*/true,
                   [&](const Chunk& chunk) { updates[chunk.tensor].apply(chunk.elements); });
  } while (end < slots.size());
  return ratios;
}

}  // namespace lambent::optim
