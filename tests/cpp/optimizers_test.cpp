#include "lambent/optim/optimizers.h"

#include <gtest/gtest.h>
#include <torch/optim/adamw.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/serialize.h>

#include <sstream>

#include "lambent/base/error.h"

namespace lambent::optim {
namespace {

Tensors some_weights() {
  at::manual_seed(0);
  return {at::randn({7, 33}).requires_grad_(), at::randn({5}).requires_grad_()};
}

void take_steps(torch::optim::Optimizer& optimizer, const Tensors& weights, int count) {
  const auto closure = [&] {
    optimizer.zero_grad();
    Tensor loss = weights[0].sin().sum() + weights[1].pow(4).sum();
    loss.backward();
    return loss;
  };
  for (int i = 0; i < count; ++i) EXPECT_TRUE(optimizer.step(closure).defined());
}

TEST(Optimizers, AdamWMatchesLibTorchs) {
  const Tensors ours = some_weights();
  const Tensors theirs = some_weights();
  AdamW optimizer(ours, {.lr = 0.01});
  torch::optim::AdamW reference(theirs, torch::optim::AdamWOptions(0.01));
  take_steps(optimizer, ours, 5);
  take_steps(reference, theirs, 5);
  EXPECT_TRUE(ours[0].allclose(theirs[0], 1e-5, 1e-6));
  EXPECT_TRUE(ours[1].allclose(theirs[1], 1e-5, 1e-6));
}

TEST(Optimizers, LambMovesATensorByTheScheduledShareOfItsNorm) {
  const Tensors weights = some_weights();
  LAMB optimizer({weights[0]}, {.lr = 0.1});
  optimizer.add_param_group(group({weights[1]}, LAMBOptions{.lr = 0}));
  const Tensor still = weights[1].detach().clone();
  torch::optim::StepLR scheduler(optimizer, 1, 0.5);
  for (int step = 0; step < 3; ++step) {
    const Tensor before = weights[0].detach().clone();
    take_steps(optimizer, weights, 1);
    const auto moved = ((weights[0] - before).norm() / before.norm()).item<double>();
    EXPECT_NEAR(moved, optimizer.param_groups()[0].options().get_lr(), 1e-6);
    scheduler.step();
  }
  EXPECT_LT(optimizer.param_groups()[0].options().get_lr(), 0.03);
  EXPECT_TRUE(weights[1].equal(still));
}

TEST(Optimizers, AnArchiveRestoresStateAndOptions) {
  const Tensors weights = some_weights();
  LARS optimizer(weights, {.lr = 3, .weight_decay = 0.1, .nesterov = true});
  take_steps(optimizer, weights, 3);
  std::stringstream archive;
  torch::save(optimizer, archive);

  const Tensors copies{weights[0].detach().clone().requires_grad_(),
                       weights[1].detach().clone().requires_grad_()};
  LARS restored(copies);
  torch::load(restored, archive);
  take_steps(optimizer, weights, 2);
  take_steps(restored, copies, 2);
  EXPECT_TRUE(copies[0].equal(weights[0]) && copies[1].equal(weights[1]));
}

TEST(Optimizers, GroupsGivenToTheConstructorKeepTheirOptions) {
  const Tensors weights = some_weights();
  const LAMB optimizer({group({weights[0]}, LAMBOptions{.lr = 5}), {{weights[1]}}}, {.lr = 7});
  EXPECT_EQ(optimizer.param_groups()[0].options().get_lr(), 5);
  EXPECT_EQ(optimizer.param_groups()[1].options().get_lr(), 7);
}

TEST(Optimizers, ABadOptionIsRefused) { EXPECT_THROW(LAMB(some_weights(), {.beta1 = 1}), Error); }

}  // namespace
}  // namespace lambent::optim
