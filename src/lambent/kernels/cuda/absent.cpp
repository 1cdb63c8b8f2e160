// Built in place of the rest of this folder where there is no CUDA.

#include "lambent/kernels/dispatch.h"

const lambent::kernels::CardTable* lambent::kernels::cuda_table() { return nullptr; }
