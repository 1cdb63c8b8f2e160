#include "lambent/engine/executor.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "lambent/engine/pipeline_schedule.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

/// Tensors that go one way between two stages. Each way has groups of its own, since most backends
/// keep a group's calls in order, and two stages often send to each other at once.
class Relay {
 public:
  Relay(const Mesh::Way& way, at::Device device) : way_(way), device_(device) {}

  /// Undefined at the start of the way.
  Tensor receive(at::IntArrayRef shape) const {
    if (way_.in.alone()) return {};
    Tensor x = pooled_empty(shape, at::device(device_).dtype(at::kFloat));
    way_.in.broadcast(x, 1 - way_.in.rank());
    return x;
  }

  void send(const Tensor& x) {
    if (way_.out.alone()) return;
    finish();
    sending_ = way_.out.broadcast(dense(x.detach()), way_.out.rank(), Group::kOverlap);
  }

  void finish() { sending_.wait(); }

 private:
  const Mesh::Way& way_;
  at::Device device_;
  Transfer sending_;
};

class Executor {
 public:
  Executor(Store& store, const MicroBatches& batches)
      : store_(store),
        batches_(batches),
        mesh_(store.mesh()),
        trains_(at::GradMode::is_enabled()),
        defers_(trains_ && mesh_.layout.defers()),
        forth_(mesh_.forth, store.options().device),
        back_(mesh_.back, store.options().device),
        totals_(at::zeros({4}, at::device(store.options().device).dtype(at::kDouble))) {}

  Tensor run() {
    store_.expect_gradients(trains_ ? batches_.count : 0);
    for (const auto [kind, index] :
         pipeline_schedule({mesh_.layout.pipeline, batches_.count, defers_}, mesh_.stage)) {
      if (kind == Action::kForward) flights_[index] = forward(batches_.make(index));
      if (kind == Action::kBackward) flights_[index] = {.deferred = backward(flights_[index])};
      if (kind != Action::kWeights) continue;
      if (trains_) store_.complete_gradients(std::move(flights_[index].deferred));
      flights_.erase(index);
    }
    forth_.finish();
    back_.finish();
    return mesh_.columns.rank() == 0 ? totals_ : totals_.zero_();  // columns share their tokens
  }

 private:
  struct InFlight {
    MicroBatch batch;
    Tensor input, output;
    Store::Deferred deferred;
  };

  InFlight forward(const MicroBatch& batch) {
    const Tensor input = forth_.receive(batch.input_shape);
    if (input.defined()) input.requires_grad_(trains_);
    store_.begin(Store::kForward);
    const Tensor output = batch.forward(input);
    store_.end();
    forth_.send(output);
    return {batch, input, output};
  }

  Store::Deferred backward(const InFlight& flight) {
    const Tensor given = trains_ ? back_.receive(flight.output.sizes()) : Tensor();
    store_.begin(trains_ ? Store::kBackward : Store::kScore, defers_);
    if (mesh_.last_stage()) totals_ += flight.batch.score(flight.output);
    if (given.defined()) ops::backpropagate({flight.output}, {given});
    if (trains_ && flight.input.defined()) back_.send(flight.input.grad());
    return store_.end();
  }

  Store& store_;
  const MicroBatches& batches_;
  const Mesh& mesh_;
  bool trains_, defers_;
  Relay forth_, back_;
  Tensor totals_;
  std::map<int64_t, InFlight> flights_;
};

}  // namespace

Tensor execute(Store& store, const MicroBatches& batches) { return Executor(store, batches).run(); }

}  // namespace lambent
