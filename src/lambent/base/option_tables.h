#pragma once

// Each option's name, help and limits: fields(options, visit) calls visit(Option, member).

#include <limits>

#include "lambent/base/options.h"

namespace lambent {

struct Option {
  std::string_view name;
  std::string_view help;
  std::string_view choices;  ///< separated by '|'
  bool required = false;
  double least = 0;
  double most = std::numeric_limits<int32_t>::max();
  bool fixed = false;  ///< it shapes the result, so a resumed run must keep it
};

/// A visitor that marks each option as fixed.
auto fixing(auto& visit) {
  return [&visit](Option option, auto& member) {
    option.fixed = true;
    visit(option, member);
  };
}

void model_fields(auto& o, auto&& visit) {
  visit({.name = "model",
         .help = "A Hub name, a Hugging Face folder, or a preset: tiny, small, base, bert-mini or "
                 "vit-mini. `train` also takes shapes, the video model.",
         .required = true},
        o.model);
}

void data_fields(auto& o, auto&& visit) {
  visit({.name = "data",
         .help = "Text, JSON Lines or Parquet files, .npy token ids, or folders of them. For "
                 "images, a folder with a folder for each class, or Parquet.",
         .required = true},
        o.data);
  visit({"task", "For BERT. auto is classify if the model is a classifier or the data has labels.",
         "auto|language|classify"},
        o.reading.task);
  visit({"text_field", "The field of JSON Lines, or column of Parquet, that holds the text."},
        o.reading.text_field);
  visit({"pair_field", "The one that holds a second text, to classify pairs."},
        o.reading.pair_field);
  visit({"label_field", "The one that holds the class."}, o.reading.label_field);
  visit({"image_field", "The column of Parquet that holds the image."}, o.reading.image_field);
}

void tokenizer_field(auto& o, auto&& visit) {
  visit({"tokenizer",
         "A Hub name or a folder, or `new` to train one on the data. From scratch, it sets the "
         "vocabulary. By default the model's, or else a new one."},
        o.tokenizer);
}

void micro_batch_field(auto& o, auto&& visit) {
  visit({.name = "micro_batch",
         .help = "Sequences that a rank works on at a time. By default, enough for full speed, or "
                 "as many as fit in memory.",
         .least = 1},
        o.micro_batch);
}

void seed_field(auto& o, auto&& visit) {
  visit({.name = "seed", .help = "Fixes every random choice.", .most = 0x1p63}, o.seed);
}

void timeout_field(auto& o, auto&& visit) {
  visit({.name = "timeout", .help = "Seconds that a rank waits for another.", .least = 1},
        o.timeout);
}

void context_fields(auto& o, auto&& visit) {
  visit({.name = "context",
         .help = "Tokens in a sequence. By default the rows' length in a 2-D .npy, or else the "
                 "model's limit, up to 1,024 in training and evaluation.",
         .least = 2},
        o.context);
  visit({"yarn", "Extend a rotary model to --context with YaRN."}, o.yarn);
}

void device_fields(auto& o, auto&& visit) {
  visit({"precision", "auto is bf16 where the device has bf16 arithmetic.", "auto|bf16|fp32"},
        o.precision);
  visit({"device", "auto is cuda where torch finds a card.", "auto|cpu|cuda"}, o.device);
}

void second_stage_fields(TrainOptions& o, auto&& visit) {
  visit({.name = "second_context",
         .help = "End the run with a stage at this longer context, which warms up again.",
         .least = 4},
        o.second_context);
  visit({.name = "second_share",
         .help = "Its share of the steps or the epochs.",
         .least = 0.001,
         .most = 0.999},
        o.second_share);
  visit({.name = "second_batch",
         .help = "Its batch. By default, one with as many tokens as --batch.",
         .least = 1},
        o.second_batch);
}

void recipe_fields(TrainOptions& o, auto&& visit) {
  visit({"from_scratch", "Start from random weights, even if the model has some."}, o.from_scratch);
  visit({"new_head", "Replace an encoder's head by a new one, for the data's classes."},
        o.new_head);
  visit({"optimizer", "The update rule.", "lamb|lars|adamw|sgd"}, o.optimizer);
  visit({"lr", "The peak learning rate. The default suits the optimizer and the starting weights."},
        o.lr);
  visit({"weight_decay", "For matrices only. The default suits the optimizer."}, o.weight_decay);
  visit({"warmup", "Warm-up steps or, if below 1, their share of the run."}, o.warmup);
  visit({"decay", "How the learning rate falls after the warm-up.", "linear|cosine|constant"},
        o.decay);
  visit({"clip", "The largest gradient norm. 0 turns clipping off."}, o.clip);
  visit({.name = "dropout", .help = "Replaces the model's dropout rates.", .most = 0.99},
        o.dropout);
  visit({.name = "steps", .help = "The length of the run, in optimizer steps.", .least = 1},
        o.steps);
  visit({"epochs",
         "The length of the run, in passes over the data. By default 1, and more on small data."},
        o.epochs);
  seed_field(o, visit);
  visit({.name = "batch", .help = "Sequences in a step, over all ranks.", .least = 1}, o.batch);
  visit({.name = "tuned_batch",
         .help = "The batch at which --lr and --warmup were tuned. They are scaled to --batch.",
         .least = 1},
        o.tuned_batch);
  context_fields(o, visit);
  second_stage_fields(o, visit);
  visit({.name = "mask_rate",
         .help = "The share of tokens that BERT predicts.",
         .least = 0.01,
         .most = 1},
        o.mask_rate);
  visit({"augment", "Shift and mirror each training image at random."}, o.augment);
  visit({.name = "eval_split",
         .help = "Without --eval-data, the share of sequences held out, up to 65,536 tokens.",
         .most = 0.5},
        o.eval_split);
}

void fields(LayoutOptions& o, auto&& visit) {
  visit({.name = "ranks",
         .help = "Processes to start on this machine. Those that the other axes leave "
                 "over share the batch. By default, as many as those axes need.",
         .least = 1},
        o.ranks);
  visit({"tensor", "Split each layer over a grid of ranks: C columns, or RxC."}, o.tensor);
  visit({.name = "sequence",
         .help = "Split each sequence over this many ranks.",
         .least = 1,
         .most = 65536},
        o.sequence);
  visit({"sequence_mode",
         "How attention spans them: keys go round a ring, or ranks trade heads. auto uses both.",
         "auto|ring|ulysses"},
        o.sequence_mode);
  visit({.name = "pipeline",
         .help = "Split the blocks into this many stages.",
         .least = 1,
         .most = 65536},
        o.pipeline);
  visit({"pipeline_schedule", "zero-bubble leaves the weights' gradients for the gaps.",
         "zero-bubble|1f1b"},
        o.pipeline_schedule);
  visit({.name = "zero",
         .help = "Over data and sequence ranks, 1 shards the optimizer state, 2 also the "
                 "gradients, and 3 also the weights.",
         .most = 3},
        o.zero);
  timeout_field(o, visit);
}

void checkpoint_fields(TrainOptions& o, auto&& visit) {
  visit({.name = "save_every",
         .help = "Steps between checkpoints, besides those on the timer.",
         .least = 1},
        o.save_every);
  visit({"save_minutes", "Minutes between checkpoints. 0 turns the timer off."}, o.save_minutes);
  visit({.name = "keep", .help = "How many of the latest checkpoints stay.", .least = 2}, o.keep);
  visit({"resume", "Continue the run in --out, under any layout, or start it if there is none."},
        o.resume);
}

void fields(TrainOptions& o, auto&& visit) {
  model_fields(o, visit);
  data_fields(o, visit);
  visit({.name = "out", .help = "The folder that the run writes.", .required = true}, o.out);
  tokenizer_field(o, visit);
  recipe_fields(o, fixing(visit));
  micro_batch_field(o, visit);
  visit({"eval_data", "Held-out data, in the same forms as --data."}, o.eval_data);
  visit({.name = "eval_every",
         .help = "Steps between evaluations. By default, up to ten in a run.",
         .least = 1},
        o.eval_every);
  device_fields(o, visit);
  visit({"recompute", "Recompute each block in the backward pass, to save memory."}, o.recompute);
  fields(o.layout, visit);
  visit({"layout", "auto takes the first choice of `lambent plan` for these ranks.", "given|auto"},
        o.choose_layout);
  visit({"offload", "Keep the weights, gradients and optimizer state that do not fit elsewhere.",
         "off|cpu|disk"},
        o.offload);
  visit({"offload_folder", "Where --offload disk keeps them. By default, on the disk of --out."},
        o.offload_folder);
  visit(
      {"memory", "The most that a rank may take, as 4GiB. By default, its share of what is free."},
      o.memory);
  checkpoint_fields(o, visit);
}

void fields(PrepareOptions& o, auto&& visit) {
  model_fields(o, visit);
  data_fields(o, visit);
  tokenizer_field(o, visit);
}

void fields(EvalOptions& o, auto&& visit) {
  model_fields(o, visit);
  data_fields(o, visit);
  micro_batch_field(o, visit);
  context_fields(o, visit);
  device_fields(o, visit);
  fields(o.layout, visit);
}

void fields(PlanOptions& o, auto&& visit) {
  visit({.name = "model",
         .help = "A Hub name, a folder with config.json, or a preset.",
         .required = true},
        o.model);
  visit({.name = "ranks", .help = "How many devices there are.", .least = 1, .most = kMostRanks},
        o.ranks);
  visit({"card", "Gives the next four their defaults.", "cpu|rtx4090|a100|h100"}, o.card);
  visit({"memory", "Of each, as 24GiB."}, o.memory);
  visit({.name = "ranks_per_node", .help = "How many share a machine.", .least = 1},
        o.ranks_per_node);
  visit({.name = "tflops", .help = "What one sustains in training.", .least = 1e-6}, o.tflops);
  visit({.name = "link", .help = "GB/s that one can send within its machine.", .least = 1e-6},
        o.link);
  visit({"network",
         "A machine's link to the others: ethernet-N or infiniband-N, for N Gbit/s in all."},
        o.network);
  visit({.name = "batch",
         .help = "Sequences in a step. By default one for each rank, or at least 8.",
         .least = 1},
        o.batch);
  micro_batch_field(o, visit);
  visit({.name = "context",
         .help = "Tokens in a sequence. By default the model's limit, up to 1,024.",
         .least = 2},
        o.context);
  visit({"optimizer", "The update rule.", "lamb|lars|adamw|sgd"}, o.optimizer);
  visit({"precision", "Of the products.", "bf16|fp32"}, o.precision);
  visit({"tensor", "List only layouts with this grid, C or RxC."}, o.tensor);
  visit({.name = "sequence", .help = "Only with so many sequence ranks.", .least = 1}, o.sequence);
  visit({.name = "pipeline", .help = "Only with so many stages.", .least = 1}, o.pipeline);
  visit({.name = "zero", .help = "Only at this stage of ZeRO.", .most = 3}, o.zero);
  visit({"recompute", "Only with recomputation, or only without."}, o.recompute);
  visit({.name = "top", .help = "How many to list.", .least = 1}, o.top);
  visit({"dry_run", "Also run a rank of each through the model's code, with no data and no peers."},
        o.dry_run);
  visit({"json", "Print the list as JSON."}, o.json);
}

void fields(SampleOptions& o, auto&& visit) {
  model_fields(o, visit);
  visit({"prompt", "The text to continue, or to answer."}, o.prompt);
  visit({"chat", "Put the prompt into the chat template. By default, if the tokenizer has one."},
        o.chat);
  visit({.name = "tokens", .help = "The most tokens to add.", .least = 1}, o.tokens);
  visit({"temperature", "0 always takes the likeliest token."}, o.temperature);
  visit({"top_k", "Draw from this many of the likeliest tokens. 0 allows all."}, o.top_k);
  visit({.name = "top_p",
         .help = "Draw from the likeliest tokens that make up this probability.",
         .most = 1},
        o.top_p);
  seed_field(o, visit);
  context_fields(o, visit);
  device_fields(o, visit);
}

void fields(ClipOptions& o, auto&& visit) {
  visit({"model", "A diffusers pipeline's Hub name or folder, or the built-in demonstration."},
        o.model);
  visit({"negative_prompt", "What guidance steers away from."}, o.negative_prompt);
  visit({.name = "steps",
         .help = "Denoising steps. This and the next four default to the model's own.",
         .least = 1,
         .most = 1000},
        o.steps);
  visit({.name = "frames", .help = "The length of the clip.", .least = 1, .most = 4096}, o.frames);
  visit({.name = "height", .help = "In pixels.", .least = 8, .most = 8192}, o.height);
  visit({.name = "width", .help = "In pixels.", .least = 8, .most = 8192}, o.width);
  visit(
      {.name = "guidance", .help = "How hard to follow the prompt. 1 is no guidance.", .least = 1},
      o.guidance);
  seed_field(o, visit);
  device_fields(o, visit);
}

void fields(VideoOptions& o, auto&& visit) {
  visit({.name = "prompt", .help = "What to show.", .required = true}, o.prompt);
  visit({.name = "out",
         .help = "The file to write: .mp4, .gif, or .npy for uint8 frames.",
         .required = true},
        o.out);
  fields(o.clip, visit);
  visit({"cache", "What to reuse between steps. tuned needs `lambent calibrate`.", "off|pab|tuned"},
        o.cache);
  visit({"schedule", "For tuned, a file from `lambent calibrate --out`."}, o.schedule);
  visit({"compare", "Put the uncached video beside it, measure both, and draw the schedule."},
        o.compare);
  visit({.name = "fps", .help = "Frames a second in the file.", .least = 1, .most = 100}, o.fps);
  visit({.name = "ranks",
         .help = "Processes that share the guidance branches and the frames or tokens.",
         .least = 1},
        o.ranks);
  timeout_field(o, visit);
}

void fields(CalibrateOptions& o, auto&& visit) {
  visit({.name = "prompt", .help = "A few prompts like those that you will use.", .required = true},
        o.prompt);
  visit(
      {"out", "The file to write. By default it goes where --cache tuned looks for this model's."},
      o.out);
  fields(o.clip, visit);
  visit({.name = "speedup",
         .help = "Steps for each one that is computed. 3, unless --psnr is given.",
         .least = 1},
        o.speedup);
  visit({"psnr", "Instead, the least PSNR against the uncached video, in dB."}, o.psnr);
  visit({.name = "trials", .help = "Schedules to try. Each samples every prompt.", .least = 1},
        o.trials);
}

}  // namespace lambent
