#include "lambent/train/fitting.h"

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/plan/planner.h"
#include "lambent/tensor/device.h"
#include "lambent/train/free_memory.h"

namespace lambent {
namespace {

constexpr int64_t kProcessBytes = 600 << 20;  // torch and the interpreter

plan::Hardware hardware_like(bool cpu, int64_t ranks, const std::string& memory) {
  return plan::hardware_for({.ranks = ranks, .card = cpu ? "cpu" : "a100", .memory = memory});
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

/// It goes by typical sequences, so as never to refuse a job that would have run.
void refuse_what_cannot_fit(plan::Workload workload, const Stage& stage, const plan::Choice& choice,
                            bool cpu, int64_t free) {
  workload.context = stage.sequences > 0 ? stage.typical : 2;  // the caller's own may be short
  const int64_t needed = plan::CostModel(workload).memory(choice).total();
  if (needed <= free) return;
  plan::Hardware hardware = hardware_like(cpu, choice.layout.ranks(), {});
  hardware.memory = free;
  workload.offloads = false;
  fail("the run needs ", in_words(needed), " on a rank, which has ", in_words(free), " free; ",
       plan::way_to_fit(workload, hardware, choice.layout.ranks()), ".");
}

}  // namespace

Fit fit_in_memory(const TrainJob& job, const Group& world) {
  const TrainOptions& o = job.options;
  Fit fit{store_options(o.device, o.precision, /*trains=*/true)};
  const bool cpu = fit.store.device.is_cpu();
  const int64_t free = free_bytes(fit.store.device, world, o.memory);
  const int64_t room = room_to_plan(free, fit.store.device);
  fit.resident_bytes = plan::usable(room);
  for (const Stage& stage : job.stages) {
    const int64_t given = o.micro_batch.value_or(1) * job.stages[0].context / stage.context;
    plan::Choice choice{job.layout, std::clamp<int64_t>(given, 1, stage.batch), o.recompute};
    if (job.config) {
      plan::CostModel costs({*job.config, stage.longest, stage.batch, fit.store.dtype, o.optimizer,
                             frees_memory(o, cpu)});
      if (!o.micro_batch)
        choice.micro_batch = plan::micro_batch_within(costs, choice, stage.typical, cpu, room);
      fit.resident_bytes =
          std::min(fit.resident_bytes, plan::usable(room) - costs.memory(choice).total());
      refuse_what_cannot_fit(costs.workload(), stage, choice, cpu, free);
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
