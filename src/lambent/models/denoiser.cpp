#include "lambent/models/denoiser.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sub.h>

#include <numeric>

#include "lambent/mesh/collectives.h"
#include "lambent/models/denoiser_config.h"

namespace lambent::models {

std::unique_ptr<Denoiser> Denoiser::make(Store& store, std::string_view json,
                                         const std::string& source) {
  const Json parsed = parse_json_object(json, source);
  const Fields config(parsed, source);
  refuse(config, "quantization_config");
  const auto name = config.get<std::string>("_class_name");
  if (name == "LatteTransformer3DModel") return make_latte(store, config);
  if (name == "CogVideoXTransformer3DModel") return make_cogvideox(store, config);
  if (name == "WanTransformer3DModel") return make_wan(store, config);
  fail(source, ": ", excerpt(name), " is not supported; use Latte, CogVideoX or Wan 2.1.");
}

ops::Activation feed_forward_activation(const Fields& config, const std::string& fallback) {
  const std::string name = config.get("activation_fn", fallback);
  require(name == "gelu" || name == "gelu-approximate", config.source(), ": 'activation_fn' ",
          excerpt(name), " is not supported; use gelu or gelu-approximate.");
  return name == "gelu" ? ops::Activation::gelu : ops::Activation::gelu_tanh;
}

void Denoiser::check(const DenoiserInput& input) const {
  const Tensor& x = input.latents;
  const auto& [frames, height, width] = geometry_.patch;
  require(x.dim() == 5 && x.numel() > 0 && x.size(1) == geometry_.channels,
          "the latents must be [samples, ", geometry_.channels, ", frames, height, width], not ",
          x.sizes(), ".");
  require(x.size(2) % frames == 0 && x.size(3) % height == 0 && x.size(4) % width == 0,
          "latents of ", x.size(2), " frames of ", x.size(3), "x", x.size(4),
          " cannot be cut into the model's patches of ", frames, "x", height, "x", width,
          "; choose a size that can.");
  require(input.timesteps.sizes().equals({x.size(0)}),
          "there must be one timestep for each sample, not ", input.timesteps.sizes(), ".");
  require(input.text.dim() == 3 && input.text.size(0) == x.size(0) && input.text.size(1) > 0 &&
              input.text.size(2) == geometry_.text_width,
          "the text must be [", x.size(0), ", words, ", geometry_.text_width, "], not ",
          input.text.sizes(), ".");
}

Tensor Denoiser::operator()(const DenoiserInput& input, reuse::Cache& cache,
                            const Group& group) const {
  check(input);
  const int64_t teams = std::gcd(input.latents.size(0), group.size());
  const int64_t team_size = group.size() / teams;
  const int64_t team = group.rank() / team_size;
  const auto own = [&](const Tensor& x) { return x.chunk(teams)[team]; };
  const auto& [pt, ph, pw] = geometry_.patch;
  const Tensor x = own(input.latents);
  const Pass pass{{x, own(input.timesteps), own(input.text), input.angles, input.temporal},
                  {x.size(2) / pt, x.size(3) / ph, x.size(4) / pw},
                  group.team(team * team_size, team_size),
                  cache};
  const auto& [frames, rows, columns] = pass.grid;

  const Range mine = tokens_of(pass, pass.group.rank());
  const Tensor patches = x.reshape({x.size(0), x.size(1), frames, pt, rows, ph, columns, pw})
                             .permute({0, 2, 4, 6, 1, 3, 5, 7})
                             .flatten(4)
                             .flatten(1, 3);
  Tensor out = predict(patches.slice(1, mine.begin, mine.end).flatten(0, 1), mine, pass)
                   .unflatten(0, {x.size(0), mine.size()});
  if (!group.alone()) {
    int64_t most = 0;
    for (int64_t rank = 0; rank < team_size; ++rank)
      most = std::max(most, tokens_of(pass, rank).size());
    const Tensor padded =
        at::cat({out, out.new_zeros({out.size(0), most - out.size(1), out.size(2)})}, 1);
    Tensors parts = all_gather(padded, group).unflatten(0, {teams, team_size, x.size(0)}).unbind(1);
    for (int64_t rank = 0; rank < team_size; ++rank)
      parts[rank] = parts[rank].narrow(2, 0, tokens_of(pass, rank).size());
    out = at::cat(parts, 2).flatten(0, 1);
  }
  out = geometry_.channels_first ? out.unflatten(2, {-1, patch_size()})
                                 : out.unflatten(2, {patch_size(), -1}).transpose(2, 3);
  out = out.unflatten(3, {pt, ph, pw})
            .unflatten(1, {frames, rows, columns})
            .permute({0, 4, 1, 5, 2, 6, 3, 7});
  return out.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous)
      .view({out.size(0), -1, frames * pt, rows * ph, columns * pw});
}

Range Denoiser::tokens_of(const Pass& pass, int64_t rank) const {
  return even_part(pass.video_tokens(), pass.group.size(), rank);
}

Tensors Denoiser::Pass::coordinates(Range tokens) const {
  const Tensor index = at::arange(tokens.begin, tokens.end, input.text.options().dtype(at::kLong));
  return {index.floor_divide(grid[1] * grid[2]), index.floor_divide(grid[2]) % grid[1],
          index % grid[2]};
}

Tensors Denoiser::Pass::visit(reuse::Site site, const std::function<Tensors()>& compute) const {
  return cache.ignores(site) ? compute() : cache.visit(site, compute);
}

void Denoiser::Pass::add(nn::GatedStream& x, reuse::Site site,
                         const std::function<Tensors()>& compute) const {
  const Tensors result = visit(site, compute);
  x.add(result[0], result.size() > 1 ? result[1] : Tensor());
}

void Denoiser::Pass::stack(nn::GatedStream& x, const std::function<void()>& blocks) const {
  if (cache.ignores({})) return blocks();
  bool computed = false;
  const Tensors change = cache.visit({}, [&] {
    const Tensor before = x.value();
    blocks();
    computed = true;
    Tensor difference = pooled_empty(before.sizes(), before.options());
    return Tensors{at::sub_out(difference, x.value(), before)};
  });
  if (!computed) x.add(change[0]);
}

void Denoiser::add_sites(int64_t blocks, std::initializer_list<reuse::Kind> kinds) {
  for (int64_t block = 0; block < blocks; ++block) {
    for (const reuse::Kind kind : kinds) sites_.push_back({kind, block});
  }
}

nn::LinearOptions Denoiser::patch_embedding(const std::string& name, int64_t width,
                                            std::vector<int64_t> kernel, bool bias) const {
  nn::LinearOptions options =
      nn::plain_linear(name, geometry_.channels * patch_size(), width, bias);
  if (!kernel.empty()) kernel.insert(kernel.begin(), {width, geometry_.channels});
  options.shape = std::move(kernel);
  return options;
}

nn::LinearOptions Denoiser::patch_prediction(int64_t width) const {
  return nn::plain_linear("proj_out", width, geometry_.out_channels * patch_size());
}

nn::MlpOptions Denoiser::two_layers(const std::string& name, int64_t inputs, int64_t width,
                                    ops::Activation activation) {
  return {nn::plain_linear(name + ".linear_1", inputs, width),
          nn::plain_linear(name + ".linear_2", width, width), activation};
}

nn::MlpOptions Denoiser::feed_forward(const std::string& name, int64_t width, int64_t hidden,
                                      ops::Activation activation) {
  return {nn::plain_linear(name + ".net.0.proj", width, hidden),
          nn::plain_linear(name + ".net.2", hidden, width), activation};
}

}  // namespace lambent::models
