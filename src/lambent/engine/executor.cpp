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

struct InFlight {
  MicroBatch batch;
  Tensor input, output;
  Store::Deferred deferred;
};

}  // namespace

Tensor execute(Store& store, const MicroBatches& batches) {
  const Mesh& mesh = store.mesh();
  const at::Device device = store.options().device;
  const bool trains = at::GradMode::is_enabled();
  const bool defers = trains && mesh.layout.defers();
  Relay forth(mesh.forth, device);
  Relay back(mesh.back, device);
  std::map<int64_t, InFlight> flights;
  Tensor totals = at::zeros({4}, at::device(device).dtype(at::kDouble));
  store.expect_gradients(trains ? batches.count : 0);

  for (const auto [kind, index] :
       pipeline_schedule({mesh.layout.pipeline, batches.count, defers}, mesh.stage)) {
    InFlight& flight = flights[index];
    if (kind == Action::kForward) {
      flight.batch = batches.make(index);
      flight.input = forth.receive(flight.batch.input_shape);
      if (flight.input.defined()) flight.input.requires_grad_(trains);
      store.begin(Store::kForward);
      flight.output = flight.batch.forward(flight.input);
      store.end();
      forth.send(flight.output);
    } else if (kind == Action::kBackward) {
      const Tensor given = trains ? back.receive(flight.output.sizes()) : Tensor();
      store.begin(trains ? Store::kBackward : Store::kScore, defers);
      if (mesh.last_stage()) totals += flight.batch.score(flight.output);
      if (given.defined()) ops::backpropagate({flight.output}, {given});
      const Tensor of_input = trains && flight.input.defined() ? flight.input.grad() : Tensor();
      if (of_input.defined()) back.send(of_input);
      flight = {.deferred = store.end()};
    } else {
      if (trains) store.complete_gradients(std::move(flight.deferred));
      flights.erase(index);
    }
  }
  forth.finish();
  back.finish();
  return mesh.columns.rank() == 0 ? totals : totals.zero_();  // columns share their tokens
}

}  // namespace lambent
