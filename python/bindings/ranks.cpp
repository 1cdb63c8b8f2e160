#include <c10/util/ScopeExit.h>
#include <pybind11/chrono.h>

#include "bindings.h"
#include "lambent/base/error.h"
#include "lambent/mesh/local_ranks.h"
#include "lambent/mesh/process_group.h"
#include "lambent/mesh/shared_backend.h"

namespace lambent::python {
namespace {

/// Calls Python from a rank, and turns its exceptions back into ours.
std::string call_body(const py::function& body, const Cluster& cluster) {
  const py::gil_scoped_acquire python;
  try {
    return body(cluster).cast<std::string>();
  } catch (const py::error_already_set& error) {
    const py::module_ errors = py::module_::import("lambent.errors");
    const auto text =
        py::str(error.value()).attr("encode")("utf-8", "backslashreplace").cast<std::string>();
    if (error.matches(errors.attr("PeerError")))
      throw PeerError(error.value().attr("peer").cast<int64_t>(), text);
    throw Error(error.matches(errors.attr("Error")) ? text : error.what());
  }
}

py::list run_local_ranks(int64_t count, double timeout, const py::function& body) {
  const auto in_child = [] {
    PyOS_AfterFork_Child();
    PyEval_SaveThread();
  };
  std::optional<LocalRanks> ranks;
  {
    PyOS_BeforeFork();
    const auto resume = c10::make_scope_exit(PyOS_AfterFork_Parent);
    ranks.emplace(LocalRankOptions{count, timeout, in_child},
                  [&](const Cluster& cluster) { return call_body(body, cluster); });
  }
  std::vector<std::string> answers;
  {
    const py::gil_scoped_release others_may_run;
    answers = ranks->wait([] {
      const py::gil_scoped_acquire python;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    });
  }
  py::list list;
  for (const std::string& answer : answers) list.append(py::bytes(answer));
  return list;
}

/// `share` takes rank 0's address, or None elsewhere, and returns rank 0's.
c10::intrusive_ptr<c10d::Backend> join_backend(
    int64_t rank, const std::vector<int64_t>& world_ranks, std::chrono::milliseconds timeout,
    int64_t local_ranks, const std::function<std::string(std::optional<std::string>)>& share) {
  std::unique_ptr<SharedMemory> memory;
  if (rank == 0)
    memory = std::make_unique<SharedMemory>(
        mesh::Segment::bytes_for(checked_local_ranks(std::ssize(world_ranks))));
  const std::string address = share(memory ? std::optional(memory->address()) : std::nullopt);
  if (!memory) memory = std::make_unique<SharedMemory>(address);
  return mesh::shared_backend(std::move(memory),
                              {rank, world_ranks, timeout, local_ranks <= usable_cores()});
}

}  // namespace

void bind_ranks(py::module_& module) {
  using Split = std::function<std::string(const Cluster::Partition&)>;
  py::class_<Cluster>(module, "Cluster")
      .def(py::init())
      .def(py::init([](const std::string& world, at::Device device, const Split& split) {
        const auto split_now = [=](const Cluster::Partition& partition) {
          Group group = group_named(split(partition), device);
          // NCCL connects in the first collective, which ranks could otherwise reach in any order.
          if (!group.device().is_cpu()) group.barrier();
          return group;
        };
        return Cluster{group_named(world, device), split_now};
      }))
      .def(
          "copy_from_first",
          [](const Cluster& cluster, const Tensor& x) { cluster.world.copy_from_first(x); },
          WithoutGil())
      .def(
          "all_reduce",
          [](const Cluster& cluster, const Tensor& x) { cluster.world.all_reduce(x); },
          WithoutGil())
      .def_property_readonly("rank", [](const Cluster& cluster) { return cluster.world.rank(); })
      .def_property_readonly("size", [](const Cluster& cluster) { return cluster.world.size(); });
  module.def("run_local_ranks", run_local_ranks);
  module.def("join_backend", join_backend, WithoutGil());
  module.def("stop_signal", StopSignals::received);
  module.def("noting_stop_signals", [](const py::function& body) {
    const StopSignals signals;
    return body();
  });
}

}  // namespace lambent::python
