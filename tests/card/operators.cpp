// The stand-in's operators: the CPU's, behind a card's rules.

#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <set>

#include "device.h"

namespace stand_in {
namespace {

using at::Tensor;

/// How often the host would have waited for a card.
std::atomic<int64_t> waits = 0;
thread_local bool in_fallback = false;

void note_wait() { waits += in_fallback ? 0 : 1; }

Tensor on_host(const Tensor& x) {
  if (x.is_cpu()) return x;
  Tensor same =
      at::from_blob(x.data_ptr(), x.sizes(), x.strides(), [x](void* /*data*/) {}, x.dtype());
  same._set_conj(x.is_conj());
  return same;
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kType),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
             std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(kType),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

Tensor& set_to_part(Tensor& x, at::Storage storage, int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides) {
  x.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  x.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return x;
}

Tensor& set_to_storage(Tensor& x, at::Storage storage) {
  const auto count = static_cast<int64_t>(storage.nbytes() / x.itemsize());
  return set_to_part(x, std::move(storage), 0, {count}, {1});
}

Tensor& set_to(Tensor& x, const Tensor& source) {
  return set_to_part(x, source.storage(), source.storage_offset(), source.sizes(),
                     source.strides());
}

/// torch resizes only outputs, so the values need not be kept.
const Tensor& resize(const Tensor& x, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/) {
  Tensor same = x;
  if (x.sizes() != sizes) set_to(same, empty(sizes, x.scalar_type(), {}, {}, {}, {}));
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (to.numel() == 0) return to;
  const Tensor& host = from.is_cpu() ? from : to;
  if (host.is_cpu() && !(non_blocking && is_pinned(host.storage().data()))) note_wait();
  queue_on_current_stream([to = on_host(to.tensor_data()), from = on_host(from.tensor_data())] {
    const c10::InferenceMode whatever_the_tensors;
    to.copy_(from);
  });
  return to;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, resize(to, from.sizes(), {}), /*non_blocking=*/false);
}

at::Scalar read_scalar(const Tensor& x) {
  note_wait();
  return on_host(x).item();
}

/// A card's operators take no CPU tensor but a scalar that they read, or indices.
void refuse_stray_tensors(const c10::FunctionSchema& schema, at::ArrayRef<c10::IValue> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool written = schema.arguments()[i].alias_info() != nullptr;
    const auto check = [&](const Tensor& x) {
      TORCH_CHECK(!x.defined() || !x.is_cpu() || (x.dim() == 0 && !written), schema.name(),
                  ": expected all tensors to be on the same device.");
    };
    if (arguments[i].isTensor()) check(arguments[i].toTensor());
    if (arguments[i].isTensorList()) std::ranges::for_each(arguments[i].toTensorVector(), check);
  }
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const std::set<std::string> kReadBack{"aten::nonzero", "aten::masked_select",
                                               "aten::equal"};
  refuse_stray_tensors(op.schema(), torch::jit::last(stack, op.schema().arguments().size()));
  if (kReadBack.contains(op.schema().name())) note_wait();
  const auto leave =
      c10::make_scope_exit([before = std::exchange(in_fallback, true)] { in_fallback = before; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_.source_Tensor", set_to);
  library.impl("set_.source_Storage", set_to_storage);
  library.impl("set_.source_Storage_storage_offset", set_to_part);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("_local_scalar_dense", read_scalar);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("view_as_real", at::native::view_as_real);
  library.impl("view_as_complex", at::native::view_as_complex);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
}

// Or resolving a conjugate would copy, and the copy resolve it.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY(stand_in, library) {
  library.def("waits", [] { return waits.load(); });
  library.def("set_memory", [](int64_t bytes) { memory_bytes = bytes; });
}

}  // namespace stand_in
