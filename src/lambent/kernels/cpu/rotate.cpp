#include "lambent/kernels/formulas/rotate.h"

#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

[[gnu::flatten]] void rotate_token(const Rotate args, int64_t batch, int64_t token) {
  for (int64_t head = 0; head < args.heads; ++head) {
    for_each_vector(leading_features(args), [&](int64_t i, auto lanes) {
      rotate_vector(args, {batch, head, token}, i, lanes);
    });
  }
}

}  // namespace

void rotate(const Rotate& args) {
  parallel_ranges(args.batch * args.length, args.heads * args.width, [&](Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      rotate_token(args, token / args.length, token % args.length);
    }
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
