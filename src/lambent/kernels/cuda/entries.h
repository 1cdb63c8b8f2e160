#pragma once

// The kernels for a card alone.

#include "lambent/kernels/formulas/entries.h"

namespace lambent::kernels::cuda {

const CardTable* table();

void square_sums(const Updates& updates);
void measure_updates(const Updates& updates);
void apply_updates(const Updates& updates);

}  // namespace lambent::kernels::cuda
