#pragma once

// This folder is the arithmetic that the CPU and the card share, written once for the vectors of
// whichever it is compiled for. On a card each thread has a short vector, and for_each_vector() and
// sum_lanes() span a team of threads, all of which must call them. A formula's `Count` is the
// type in which for_each_vector() gets its count: on a card, `Aligned` spares it the tests.

#ifdef LAMBENT_ON_CARD
#include "lambent/kernels/cuda/vectors.h"
#else
#include "lambent/kernels/cpu/powers.h"
#endif
