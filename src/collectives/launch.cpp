#include "collectives/launch.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace intaglio {
namespace {

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set any
  return value ? value : "";
}

int number_set_in(const char* name) {
  const std::string_view digits = setting(name);
  int number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return std::max(number, 0);
}

/// What follows `key` in a process's status, on Linux.
std::string status_of(const std::filesystem::path& process, std::string_view key) {
  std::ifstream status(process / "status");
  for (std::string word; status >> word;) {
    if (word == key && status >> word) return word;
  }
  return "";
}

struct Launch {
  int index = 0, count = 1;
};

/// A batch script has SLURM_NTASKS too, but only srun's tasks are in a step.
Launch launch() {
  for (const auto& [index, count] : {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                     {"PMI_RANK", "PMI_SIZE"},
                                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (number_set_in(index) < number_set_in(count)) return {number_set_in(index), number_set_in(count)};
  }
  return {};
}

/// What has started this process on its host, be it through a shell or another wrapper.
struct Daemon {
  std::string pid;
  /// How many it has started, or 0 if that is unknown.
  int children = 0;
};

Daemon nearest_daemon() {
  const std::filesystem::path processes = "/proc";
  for (std::string pid = std::to_string(getppid()); !pid.empty(); pid = status_of(processes / pid, "PPid:")) {
    const std::string name = status_of(processes / pid, "Name:");
    const auto is_named = [&](std::string_view start) { return name.starts_with(start); };
    if (is_named("slurmstepd")) return {pid, static_cast<int>(std::ranges::count(setting("SLURM_GTIDS"), ',')) + 1};
    if (is_named("hydra_pmi_proxy")) return {pid, number_set_in("MPI_LOCALNRANKS")};
    if (std::ranges::any_of(std::array{"mpirun", "mpiexec", "orte", "prte"}, is_named)) {
      return {pid, number_set_in("OMPI_COMM_WORLD_LOCAL_SIZE")};
    }
  }
  return {};
}

}  // namespace

int process_index() { return launch().index; }
int process_count() { return launch().count; }

collectives::Seat collectives::Seat::own() {
  const std::hash<std::string_view> hash;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  Seat seat{.host = hash(host.data()), .pid = getpid()};
#ifdef __linux__
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) {
    seat.cores = hash({reinterpret_cast<const char*>(&cores), sizeof cores});
  }
#endif
  return seat;
}

bool collectives::is_plain_srun() {
  return setting("OMPI_COMM_WORLD_RANK").empty() && setting("PMI_RANK").empty() && setting("PMIX_RANK").empty();
}

bool collectives::has_lost_a_sibling() {
  const Daemon daemon = nearest_daemon();
  if (daemon.children == 0) return false;
  int siblings = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator next("/proc", error), end; !error && next != end; next.increment(error)) {
    if (next->path().filename().string().find("self") == std::string::npos &&
        status_of(next->path(), "PPid:") == daemon.pid) {
      ++siblings;
    }
  }
  return !error && siblings < daemon.children;
}

bool collectives::undo_default_binding() {
#ifdef __linux__
  const auto is_set = [](const char* name) { return !setting(name).empty(); };
  const std::array choices{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                           "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile"};
  if (!is_set("OMPI_MCA_orte_bound_at_launch") || std::ranges::any_of(choices, is_set)) return false;
  const Daemon daemon = nearest_daemon();
  const pid_t launcher = daemon.pid.empty() ? getppid() : std::stoi(daemon.pid);
  cpu_set_t own;
  cpu_set_t launchers;
  if (sched_getaffinity(0, sizeof own, &own) != 0 || sched_getaffinity(launcher, sizeof launchers, &launchers) != 0) {
    return false;
  }
  const int share = CPU_COUNT(&launchers) / std::max(number_set_in("OMPI_COMM_WORLD_LOCAL_SIZE"), 1);
  return CPU_COUNT(&own) < share && sched_setaffinity(0, sizeof launchers, &launchers) == 0;
#else
  return false;
#endif
}

}  // namespace intaglio
