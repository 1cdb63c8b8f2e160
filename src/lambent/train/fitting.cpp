#include "lambent/train/fitting.h"

#include <ATen/DeviceAccelerator.h>

#include <algorithm>
#include <iomanip>

#include "lambent/base/error.h"
#include "lambent/base/pool.h"
#include "lambent/plan/planner.h"
#include "lambent/tensor/device.h"

namespace lambent {
namespace {

constexpr int64_t kProcessBytes = 600 << 20;  // torch and the interpreter

plan::Hardware hardware_like(bool cpu, int64_t ranks, const std::string& memory) {
  return plan::hardware_for({.ranks = ranks, .card = cpu ? "cpu" : "a100", .memory = memory});
}

/// Ranks whose collectives go through the host may share their cards.
int64_t free_on_the_card(const Group& world, int64_t on_this_machine) {
  at::accelerator::emptyCache();
  world.barrier();
  const size_t free = at::accelerator::getMemoryInfo(at::accelerator::getDeviceIndex()).first;
  const auto cards = static_cast<uint8_t>(at::accelerator::deviceCount());
  return static_cast<int64_t>(free) /
         (world.device().is_cpu() ? ceil_div(on_this_machine, cards) : 1);
}

/// Host memory is no relief to a CPU.
bool frees_memory(const TrainOptions& o, bool cpu) {
  return o.offload == "disk" || (o.offload == "cpu" && !cpu);
}

std::shared_ptr<Pager> pager_for(const TrainOptions& o, at::Device device) {
  if (o.offload == "off") return nullptr;
  if (o.offload == "cpu") return std::make_shared<Pager>(device, std::nullopt);
  Path folder = std::filesystem::absolute(o.offload_folder.empty() ? o.out : o.offload_folder);
  while (o.offload_folder.empty() && !exists(folder)) folder = folder.parent_path();
  return std::make_shared<Pager>(device, folder);
}

}  // namespace

std::string in_words(int64_t bytes) {
  if (bytes < 1 << 30) return concat(std::max<int64_t>(bytes, 0) >> 20U, " MiB");
  return concat(std::fixed, std::setprecision(1), static_cast<double>(bytes) / 0x1p30, " GiB");
}

int64_t free_bytes(at::Device device, const Group& world, const std::string& limit) {
  pool::trim();
  const auto machine = static_cast<int64_t>(machine_id());
  const int64_t sharers = std::ranges::count(world.share({machine}), std::vector{machine});
  int64_t mine = device.is_cpu() ? available_memory(sharers) : free_on_the_card(world, sharers);
  if (!limit.empty()) mine = parse_bytes(limit) - (device.is_cpu() ? resident_memory() : 0);
  return std::ranges::min(world.share({mine}))[0];
}

int64_t room_to_plan(int64_t free, at::Device device) {
  constexpr int64_t kVendorBytes = 3LL << 29U;
  return device.is_cpu() ? free : std::max(free - kVendorBytes, free / 2) / 5 * 4;
}

void advise_on_memory(const std::string& advice, const std::function<void()>& work) {
  try {
    work();
  } catch (const c10::OutOfMemoryError&) {
    fail("the card has run out of memory; ", advice, ".");
  }
}

Fit fit_in_memory(const TrainJob& job, const Group& world) {
  const TrainOptions& o = job.options;
  Fit fit{store_options(o.device, o.precision, /*trains=*/true)};
  const bool cpu = fit.store.device.is_cpu();
  const int64_t free = free_bytes(fit.store.device, world, o.memory);
  const int64_t room = room_to_plan(free, fit.store.device);
  fit.resident_bytes = plan::usable(room);
  for (const Stage& stage : job.stages) {
    // A model that the planner does not know is the small one for video.
    const int64_t given = o.micro_batch.value_or(8) * job.stages[0].context / stage.context;
    plan::Choice choice{job.layout, std::clamp<int64_t>(given, 1, stage.batch), o.recompute};
    if (job.config) {
      plan::Workload workload{*job.config,     stage.longest, stage.batch,
                              fit.store.dtype, o.optimizer,   frees_memory(o, cpu)};
      plan::CostModel costs(workload);
      if (!o.micro_batch)
        choice.micro_batch = plan::micro_batch_within(costs, choice, stage.typical, cpu, room);
      fit.resident_bytes =
          std::min(fit.resident_bytes, plan::usable(room) - costs.memory(choice).total());

      workload.context = stage.sequences > 0 ? stage.typical : 2;  // the caller's may be short
      if (const int64_t needed = plan::CostModel(workload).memory(choice).total(); needed > free) {
        plan::Hardware hardware = hardware_like(cpu, world.size(), {});
        hardware.memory = free;
        workload.offloads = false;
        fail("the run needs ", in_words(needed), " on a rank, which has ", in_words(free),
             " free; ", plan::way_to_fit(workload, hardware, world.size()), ".");
      }
    }
    fit.micro_batches.push_back(choice.micro_batch);
  }
  fit.store.pager = pager_for(o, fit.store.device);
  return fit;
}

void choose_layout(TrainJob& job, std::optional<int64_t> ranks) {
  TrainOptions& o = job.options;
  const LayoutOptions plain;
  require(o.layout.tensor == plain.tensor && o.layout.sequence == 1 && o.layout.pipeline == 1 &&
              o.layout.sequence_mode == plain.sequence_mode &&
              o.layout.pipeline_schedule == plain.pipeline_schedule && o.layout.zero == plain.zero,
          "--layout auto chooses --tensor, --sequence, --pipeline, their modes and --zero; leave "
          "them out.");
  const int64_t count = ranks.value_or(o.layout.ranks.value_or(1));
  const bool cpu = o.device != "cuda" && device_for(o.device).is_cpu();
  require(
      !o.memory.empty() || (cpu && ranks.value_or(1) == 1),
      "--layout auto needs --memory on cards or under a launcher, so that all ranks choose alike.");
  plan::Hardware hardware = hardware_like(cpu, count, o.memory);
  if (cpu && !o.memory.empty()) hardware.memory -= kProcessBytes;
  // The card is not asked, since the ranks have yet to be forked.
  const at::ScalarType dtype = compute_type_for(o.precision, !cpu || has_bf16_arithmetic(at::kCPU));
  const Stage& last = job.stages.back();
  const plan::Workload workload{job.config.value(), last.longest,        last.batch, dtype,
                                o.optimizer,        frees_memory(o, cpu)};
  const auto plans = plan::search(workload, hardware,
                                  {.ranks = count,
                                   .micro_batch = o.micro_batch,
                                   .recompute = o.recompute ? std::optional(true) : std::nullopt});
  if (plans.empty())
    fail("--layout auto: nothing fits on ", count, " ranks; ",
         plan::way_to_fit(workload, hardware, count), ".");
  plans[0].choice.layout.write_to(o.layout);
  o.recompute = plans[0].choice.recompute;
  o.choose_layout = "given";
}

}  // namespace lambent
