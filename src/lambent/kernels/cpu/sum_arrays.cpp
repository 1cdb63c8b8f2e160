#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/simd.h"

namespace lambent::kernels::LAMBENT_ISA {

[[gnu::flatten]] void sum_arrays(const SumArrays& arguments) {
  const SumArrays args = arguments;
  for_each_vector(args.length, [&](int64_t i, auto lanes) {
    const auto part = [&](int64_t index) {
      return load({const_cast<std::byte*>(args.parts[index]), args.out.bf16}, i, lanes);
    };
    Floats sum = part(0);
    for (int64_t index = 1; index < args.count; ++index) sum += part(index);
    store(args.out, i, args.divisor == 1 ? sum : sum / args.divisor, lanes);
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
