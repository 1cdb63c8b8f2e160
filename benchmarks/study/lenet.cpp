// A LeNet on Fashion-MNIST: a plain LibTorch program with Lambent's optimizers.
//
//   lenet FOLDER sgd|lars|adamw|lamb LR WARMUP TUNED_BATCH BATCH EPOCHS SEED
//
// It prints the accuracy on the last 10,000 training images, which it holds out, and on the test
// set.

#include <lambent/optim/optimizers.h>
#include <lambent/optim/schedule.h>
#include <torch/torch.h>

#include <iostream>

namespace {

namespace nn = torch::nn;
namespace optim = lambent::optim;
using torch::Tensor;
using torch::data::datasets::MNIST;

constexpr int64_t kTrainingImages = 50'000;
constexpr int64_t kMicroBatch = 256;

struct Images {
  Tensor pixels, labels;

  Images at(const Tensor& rows) const {
    return {pixels.index_select(0, rows), labels.index_select(0, rows)};
  }
};

Images load(const std::string& folder, MNIST::Mode mode) {
  const MNIST files(folder, mode);
  return {(files.images() - 0.286) / 0.353, files.targets()};
}

struct LeNet : nn::Module {
  nn::Conv2d first = register_module("first", nn::Conv2d(1, 8, 5));
  nn::Conv2d second = register_module("second", nn::Conv2d(8, 16, 5));
  nn::Sequential top =
      register_module("top", nn::Sequential(nn::Linear(256, 120), nn::ReLU(), nn::Linear(120, 84),
                                            nn::ReLU(), nn::Linear(84, 10)));

  LeNet() {
    for (const auto& layer : {first, second})
      layer->weight.set_data(layer->weight.to(torch::MemoryFormat::ChannelsLast));
  }

  Tensor forward(Tensor x) {
    x = torch::max_pool2d(first(x), 2).relu();
    x = torch::max_pool2d(second(x), 2).relu();
    return top->forward(x.flatten(1));
  }
};

optim::Rule rule_named(const std::string& name) {
  if (name == "sgd") return optim::SGDOptions{.weight_decay = 5e-4};
  if (name == "lars") return optim::LARSOptions{.weight_decay = 5e-4};
  if (name == "adamw") return optim::AdamWOptions{.weight_decay = 0.01};
  return optim::LAMBOptions{.weight_decay = 0.01};
}

double accuracy(LeNet& model, const Images& images) {
  const torch::NoGradGuard no_grad;
  return model.forward(images.pixels)
      .argmax(1)
      .eq(images.labels)
      .to(torch::kDouble)
      .mean()
      .item<double>();
}

}  // namespace

int main(int count, char** arguments) {  // NOLINT(*-exception-escape)
  if (count != 9) return 2;
  const optim::Rule rule = rule_named(arguments[2]);
  const optim::Recipe recipe{.lr = std::stod(arguments[3]), .warmup = std::stod(arguments[4])};
  const int64_t batch = std::stoll(arguments[6]);
  const int64_t epochs = std::stoll(arguments[7]);
  torch::manual_seed(std::stoll(arguments[8]));

  const Images all = load(arguments[1], MNIST::Mode::kTrain);
  LeNet model;
  optim::Optimizer optimizer({optim::group(model.parameters(), rule)}, rule,
                             /*max_gradient_norm=*/0);

  std::vector<Tensor> orders;
  for (int64_t epoch = 0; epoch < epochs; ++epoch)
    orders.push_back(torch::randperm(kTrainingImages, torch::kLong));
  const std::vector<Tensor> batches = torch::cat(orders).split(batch);
  const optim::Schedule schedule =
      recipe.schedule(std::ssize(batches), static_cast<double>(batch) / std::stod(arguments[5]));

  for (int64_t step = 0; const Tensor& rows : batches) {
    optimizer.param_groups()[0].options().set_lr(schedule(++step));
    optimizer.zero_grad();
    Tensor loss;
    for (const Tensor& part : rows.split(kMicroBatch)) {
      const Images some = all.at(part);
      loss = nn::functional::cross_entropy(model.forward(some.pixels), some.labels);
      (loss * part.size(0) / rows.size(0)).backward();
    }
    if (!loss.isfinite().item<bool>()) break;
    optimizer.step();
  }
  std::cout << accuracy(model, all.at(torch::arange(kTrainingImages, all.labels.size(0)))) << ' '
            << accuracy(model, load(arguments[1], MNIST::Mode::kTest)) << '\n';
}
