// Prints, a line for each case: its name, our seconds and LibTorch's, between tabs.
//
//   from_cpp ROUNDS

#include <ATen/ATen.h>
#include <lambent/ops/attention.h>
#include <lambent/optim/optimizers.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

using Task = std::function<void()>;

void alternate(const std::string& name, int rounds, const std::array<Task, 2>& tasks) {
  std::array<std::vector<double>, 2> times;
  for (int round = -2; round < rounds; ++round) {
    for (size_t side : {0, 1}) {
      const auto start = std::chrono::steady_clock::now();
      tasks[side]();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (round >= 0) times[side].push_back(taken.count());
    }
  }
  for (auto& side : times) std::ranges::sort(side);
  std::cout << name << '\t' << times[0][rounds / 2] << '\t' << times[1][rounds / 2] << '\n';
}

void optimizers(int rounds, int64_t count, int64_t size) {
  std::vector<at::Tensor> parameters;
  for (int64_t index = 0; index < count; ++index)
    parameters.emplace_back(at::randn({size}).requires_grad_()).mutable_grad() = at::randn({size});
  const auto compare = [&](const std::string& name, auto ours, auto theirs) {
    alternate(c10::str(name, " on ", count, " tensors of ", size), rounds,
              {[&] { ours.step(); }, [&] { theirs.step(); }});
  };
  compare("AdamW", lambent::optim::AdamW(parameters), torch::optim::AdamW(parameters));
  compare("SGD", lambent::optim::SGD(parameters),
          torch::optim::SGD(parameters, torch::optim::SGDOptions(1e-3).momentum(0.9)));
}

void attention(int rounds, at::IntArrayRef shape) {
  const at::Tensor x = at::randn(shape, at::kBFloat16).requires_grad_();
  const auto backward = [&](const at::Tensor& out) { torch::autograd::grad({out}, {x}, {x}); };
  alternate(c10::str("Causal attention on ", shape), rounds,
            {[&] { backward(lambent::ops::attention(x, x, x, {.causal = true}).out); },
             [&] { backward(at::scaled_dot_product_attention(x, x, x, {}, 0, true)); }});
}

}  // namespace

int main(int count, char** arguments) {
  const int rounds = count > 1 ? std::stoi(arguments[1]) : 5;
  optimizers(rounds, 50, 1'000'003);
  optimizers(rounds, 4000, 37);
  attention(rounds, {2, 6, 1111, 72});
  attention(rounds, {1, 4, 32, 96});
}
