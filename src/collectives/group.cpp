#include "collectives/group.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <sstream>
#include <thread>
#include <utility>

#include "base/module.h"
#include "base/text.h"

namespace intaglio::collectives {
namespace {

/// The report of a failure is this, a letter for its class, and its message.
constexpr char kFailed = '!';
constexpr std::chrono::seconds kPatienceAfterFailure{15};
constexpr std::chrono::seconds kBetweenLooks{4};

/// Set once the group is whole. Hooks may come before that.
constinit std::atomic<Group*> the_world = nullptr;

std::string report_of_present_failure() {
  try {
    throw;
  } catch (const std::exception& error) {
    const char letter = dynamic_cast<const InputError*>(&error)    ? 'I'
                        : dynamic_cast<const ModelError*>(&error)  ? 'M'
                        : dynamic_cast<const OptionError*>(&error) ? 'O'
                        : dynamic_cast<const FileError*>(&error)   ? 'F'
                                                                   : 'E';
    return std::string{kFailed, letter} + error.what();
  } catch (...) {
    return std::string{kFailed, 'E'} + "it has failed";
  }
}

[[noreturn]] void fail_as_reported(std::string_view report, std::int64_t process) {
  const std::string message = text("process {}: {}", process, report.substr(2));
  switch (report[1]) {
    case 'I': throw InputError(message);
    case 'M': throw ModelError(message);
    case 'O': throw OptionError(message);
    case 'F': throw FileError(message);
    default: throw Error(message);
  }
}

/// Names the first line in which two reports differ.
[[noreturn]] void fail_to_agree(const Names& reports) {
  const auto other = std::ranges::find_if(reports, [&](const std::string& each) { return each != reports[0]; });
  std::istringstream first(reports[0]);
  std::istringstream second(*other);
  const auto next_line = [](std::istream& lines) {
    std::string line;
    return std::getline(lines, line) ? line : "nothing more to do";
  };
  const std::string topic = next_line(first);
  std::pair lines(topic, next_line(second));
  const bool have_one_topic = lines.first == lines.second;
  while (lines.first == lines.second && (first || second)) lines = {next_line(first), next_line(second)};
  fail<Error>(
      "the processes disagree{0}: process 0 {1} {2}, but process {3} {1} {4}. All must make the same calls, with the "
      "same model and options, and take the same number of steps.",
      have_one_topic ? " " + topic : "", have_one_topic ? "has" : "is", lines.first, other - reports.begin(),
      lines.second);
}

void tell(std::string_view message) { std::ignore = std::fputs(text("intaglio: {}\n", message).c_str(), stderr); }

[[noreturn]] void end_process(const std::string& reason) {
  tell(text("{}, so process {} ends.", reason, process_index()));
  std::_Exit(1);
}

/// Starting MPI waits for all processes, and launchers take no notice of one that has ended well before that.
MpiLink* start_mpi(OpenMpiLink* open, MpiHooks hooks) {
  // A failure to start ends the process, and Open MPI's own advice is to rebuild it.
  if (is_plain_srun() && process_index() == 0) tell("srun offers no PMIx. If MPI fails to start, use srun --mpi=pmix.");
  std::future<void> watch;
  std::promise<void> starting;  // it goes first, which ends the watch
  watch = std::async(std::launch::async, [has_started = starting.get_future()] {
    while (has_started.wait_for(kBetweenLooks) == std::future_status::timeout) {
      if (has_lost_a_sibling()) end_process("another process has ended without joining the training");
    }
  });
  return open(hooks);
}

bool is_alive(std::int64_t pid) { return kill(static_cast<pid_t>(pid), 0) == 0 || errno != ESRCH; }

}  // namespace

Group& Group::world() {
  static auto* const group = new Group;
  if (group->seats_[group->index()].pid != getpid()) {
    fail<Error>("a forked process cannot join in distributed training");
  }
  return *group;
}

Group::Group() {
  const Module module = Module::open("mpi",
                                     "Training on several processes needs a build of intaglio that has found MPI, such "
                                     "as Debian's libopenmpi-dev.");
  mpi_ = start_mpi(module.symbol<OpenMpiLink>("intaglio_open_mpi"),
                   {[] { the_world ? the_world.load()->leave() : void(); },
                    [] { the_world ? the_world.load()->check_neighbours() : void(); }});
  if (count() != process_count() || index() != process_index()) {
    fail<OptionError>(
        "the launcher has started {} processes, but MPI finds {}. Use the mpirun of the MPI that intaglio was built "
        "with, or srun --mpi=pmix.",
        process_count(), count());
  }
  const Seat own = Seat::own();
  seats_.resize(count());
  mpi_->all_gather(&own, seats_.data(), sizeof own);
  for (int process = 0; process < count(); ++process) {
    const Seat& seat = seats_[process];
    if (seat.host != own.host) continue;
    local_index_ += process < index() ? 1 : 0;
    core_sharers_ += seat.cores == own.cores ? 1 : 0;
    if (seat.pid != own.pid && is_alive(seat.pid)) neighbours_.push_back(process);
  }
  the_world = this;
#ifdef __GLIBC__
  on_exit([](int status, void*) { the_world.load()->end(status); }, nullptr);
#else
  std::atexit([] { the_world.load()->end(0); });
#endif
}

void Group::end(int exit_status) {
  if (seats_[index()].pid != getpid()) return;
  if (exit_status != 0) {
    // The others may be waiting where they cannot hear of it. Then only the launcher can end them.
    std::thread([exit_status] {
      std::this_thread::sleep_for(kPatienceAfterFailure);
      std::_Exit(exit_status);
    }).detach();
  }
  std::ignore = std::fflush(nullptr);
  leave();
  mpi_->finalize();
}

void Group::leave() {
  if (std::exchange(has_left_, true)) return;
  while (!hear("at its end").empty()) {
  }
}

/// mpirun ends the job when a process dies, but srun by default does not.
void Group::check_neighbours() const {
  for (const int process : neighbours_) {
    if (!is_alive(seats_[process].pid)) end_process(text("process {} has died", process));
  }
}

Names Group::texts_of_all(const std::string& own) {
  const std::size_t size = own.size();
  std::vector<std::size_t> sizes(count());
  mpi_->all_gather(&size, sizes.data(), sizeof size);
  Names texts(count());
  std::vector<Parcel> parcels;
  for (int process = 0; process < count(); ++process) {
    texts[process] = process == index() ? own : std::string(sizes[process], ' ');
    parcels.push_back({reinterpret_cast<std::byte*>(texts[process].data()), sizes[process], process});
  }
  mpi_->broadcast(parcels);
  return texts;
}

Names Group::hear(const std::string& own) {
  ++meetings_;
  const std::size_t hash = std::hash<std::string>()(own);
  std::vector<std::size_t> hashes(count());
  mpi_->all_gather(&hash, hashes.data(), sizeof hash);
  return std::ranges::count(hashes, hash) == count() ? Names() : texts_of_all(own);
}

std::string Group::report_on(std::string_view fact) const {
  return fact.empty() ? topic_ : text("{}\n{}", topic_, fact);
}

void Group::meet(const std::string& report) {
  if (has_left_) fail<OptionError>("MPI has been finalized, so the processes cannot train together");
  const Names reports = hear(report);
  if (reports.empty()) return;
  try {
    const auto failed =
        std::ranges::find_if(reports, [](const std::string& each) { return each.starts_with(kFailed); });
    if (failed != reports.end()) fail_as_reported(*failed, failed - reports.begin());
    fail_to_agree(reports);
  } catch (...) {
    known_failure_ = std::current_exception();
    throw;
  }
}

void Group::agree(std::string_view fact) {
  wait();
  meet(report_on(fact));
}

void Group::report_failure() {
  const std::exception_ptr failure = std::current_exception();
  bool is_known = false;
  try {
    wait();
    is_known = failure == known_failure_;
  } catch (const Error&) {
    is_known = true;  // another process has failed first, and all have heard
  }
  if (!is_known && !has_left_) hear(report_of_present_failure());
  known_failure_ = failure;
}

void Group::together(std::string topic, const std::function<void()>& work) {
  const Topic during(*this, std::move(topic));
  try {
    work();
    agree("");
  } catch (...) {
    report_failure();
    throw;
  }
}

void Group::run(std::string_view what, const Move& move, const Gpu* gpu) {
  agree(what);
  if (!gpu) return move(*mpi_);
  if (!nccl_) nccl_ = join_gpus();
  if (NcclLink* nccl = *nccl_) {
    nccl->stream = gpu->stream;
    return move(*nccl);
  }
  ThroughHost link(*mpi_, *gpu);
  move(link);
}

void Group::post(std::string_view what, Move move) {
  courier_.post([this, report = report_on(what), move = std::move(move)] {
    meet(report);
    move(*mpi_);
  });
}

NcclLink* Group::join_gpus() {
  const auto works_in_all = [&](const std::function<void()>& attempt) {
    std::string obstacle;
    try {
      attempt();
    } catch (const Error& error) {
      obstacle = error.what();
    }
    obstacle = std::ranges::max(gather("GPUs to join", obstacle));
    if (index() == 0 && !obstacle.empty()) {
      tell(text("the GPUs exchange through the host, which is slower. {}", obstacle));
    }
    return obstacle.empty();
  };
  std::unique_ptr<NcclLink> link;
  std::string name;
  const auto open = [&] {
    link.reset(
        Module::open("nccl", "It is built where NCCL's header is found.").symbol<OpenNcclLink>("intaglio_open_nccl")());
    if (index() == 0) name = link->new_name();
  };
  if (!works_in_all(open)) return nullptr;
  name = gather("a name for the GPUs", name)[0];
  return works_in_all([&] { link->join(name, index(), count()); }) ? link.release() : nullptr;
}

Names Group::gather(std::string_view what, const std::string& own) {
  agree(what);
  return texts_of_all(own);
}

Reals Group::gather(std::string_view what, const Reals& own) {
  agree(text("{} ({} numbers)", what, own.size()));
  Reals all(own.size() * count());
  mpi_->all_gather(own.data(), all.data(), own.size() * sizeof(double));
  return all;
}

}  // namespace intaglio::collectives
