#include "engine/backends/team.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "engine/backends/denormals.h"

namespace armature {
namespace {

// Some tens of microseconds, which is longer than most gaps between two kernels of a plan.
constexpr int kSpinsBeforeYield = 1000;
// About a hundred more, which bridges the gap between the runs of a busy caller.
constexpr int kSpinsBeforeSleep = 1200;

// A shorter call times the moving of its data more than the core.
constexpr double kShortestTimedCall = 10e-6;

// Waits a moment. After a while it lets others run, in case the thread it waits for has no core.
void Relax(int spins) {
  if (spins >= kSpinsBeforeYield) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

void Team::Share::Assign(uint64_t begin, uint64_t end, Grain grain) {
  range_.store(begin | end << 32 | uint64_t{grain == Grain::kShare} << 63, std::memory_order_release);
}

bool Team::Share::Take(bool front, int64_t& begin, int64_t& end) {
  uint64_t range = range_.load(std::memory_order_relaxed);
  while (true) {
    begin = static_cast<uint32_t>(range);
    end = static_cast<int64_t>(range >> 32) & kMaxCount;
    if (begin >= end) return false;
    uint64_t rest = 0;
    if (range >> 63 == 0) {
      rest = front ? range + 1 : range - (uint64_t{1} << 32);
      front ? end = begin + 1 : begin = end - 1;
    }
    if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire)) return true;
  }
}

void Team::Crew::Announce() {
  generation.fetch_add(1);
  if (sleepers.load() > 0) generation.notify_all();
}

// Among equal cores the kernel places threads best, above all when other processes are busy too.
Team::Team(const std::vector<CoreKind>& machine, int threads)
    : pins_(machine.size() > 1), shares_(std::max(threads, 1)) {
  int first = 0;
  for (const CoreKind& kind : TakeFastest(machine, threads)) {
    crews_.emplace_back(kind, first);
    first += kind.threads;
  }
  sharing_.crews.resize(crews_.size());
  UseSlowThreads(true);
  for (Crew& crew : crews_) {
    for (int thread = std::max(crew.first, 1); thread < crew.first + crew.kind.threads; ++thread) {
      helpers_.emplace_back([this, &crew, thread] { Help(crew, thread); });
      if (pins_) PinToKind(crew.kind, helpers_.back().native_handle());
    }
  }
}

Team::~Team() {
  stopping_.store(true);
  for (Crew& crew : crews_) {
    crew.working.store(crew.kind.threads);
    crew.working.notify_all();
    crew.Announce();
  }
  for (std::thread& helper : helpers_) helper.join();
}

void Team::Run(int64_t count, Grain grain, Task task) {
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  int64_t begin = 0;
  for (int index = 0; begin < count; ++index) {
    const int64_t tasks = sharing_.TasksOf(index, count);
    if (tasks == 0) continue;
    const int threads = sharing_.crews[index].threads;
    const auto boundary = [&](int rank) { return begin + (tasks * rank + threads - 1) / threads; };
    for (int rank = 0; rank < threads; ++rank) {
      shares_[crews_[index].first + rank].Assign(boundary(rank), boundary(rank + 1), grain);
    }
    crews_[index].Announce();
    begin += tasks;
  }
  const double seconds = Work(0, /*steals=*/true);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; spins += spins < kSpinsBeforeYield) {
    Relax(spins);
  }
  if (crews_.size() > 1) Measure(seconds);
}

void Team::ChangeAwake(int change) {
  awake_.fetch_add(change, std::memory_order_relaxed);
  if (change < 0) return;
  UseSlowThreads(true);
  // Slow crews sleep on until a call has tasks for them, which with a small model is never.
  for (Crew& crew : crews_) {
    if (crew.steals.load(std::memory_order_relaxed)) crew.Announce();
  }
}

void Team::SetOnline(const std::vector<int>& cpus) {
  for (Crew& crew : crews_) {
    crew.working.store(crew.kind.ThreadsOn(cpus));
    crew.working.notify_all();
    // The kernel unpins a thread whose cores have all gone offline.
    for (int thread = std::max(crew.first, 1); pins_ && thread < crew.first + crew.kind.threads; ++thread) {
      PinToKind(crew.kind, helpers_[thread - 1].native_handle());
    }
  }
}

double Team::Work(int thread, bool steals) {
  using Clock = std::chrono::steady_clock;
  const bool timed = crews_.size() > 1;
  const Clock::time_point start = timed ? Clock::now() : Clock::time_point{};
  int64_t done = 0;
  for (int offset = 0; offset < (steals ? threads() : 1); ++offset) {
    Share& share = shares_[(thread + offset) % threads()];
    for (int64_t begin, end; share.Take(offset == 0, begin, end); done += end - begin) (*task_)(begin, end, thread);
  }
  if (done == 0) return 0;
  const float seconds = timed ? std::chrono::duration<float>(Clock::now() - start).count() : 0;
  if (timed) shares_[thread].index_seconds.store(seconds / static_cast<float>(done), std::memory_order_relaxed);
  unfinished_.fetch_sub(done, std::memory_order_release);
  return seconds;
}

void Team::Help(Crew& crew, int thread) {
  pthread_setname_np(pthread_self(), "armature-pool");
  const FlushDenormals flush;
  uint32_t seen = 0;
  while (true) {
    for (int spins = 0; crew.generation.load(std::memory_order_acquire) == seen; ++spins) {
      // Slow threads get no task of most steps, and would only heat the board.
      if (awake_.load(std::memory_order_relaxed) > 0 && crew.steals.load(std::memory_order_relaxed)) {
        spins = std::min(spins, kSpinsBeforeYield);
      }
      if (spins < kSpinsBeforeSleep) {
        Relax(spins);
      } else {
        crew.sleepers.fetch_add(1);
        crew.generation.wait(seen);
        crew.sleepers.fetch_sub(1);
      }
    }
    for (int working; (working = crew.working.load()) <= thread - crew.first;) crew.working.wait(working);
    seen = crew.generation.load();
    if (stopping_.load()) return;
    Work(thread, crew.steals.load(std::memory_order_relaxed));
  }
}

// A crew is as slow as its slowest thread, since the call waits for that one.
void Team::Measure(double seconds) {
  const auto take = [&](int thread) -> double {
    std::atomic<float>& sample = shares_[thread].index_seconds;
    return sample.load(std::memory_order_relaxed) == 0 ? 0 : sample.exchange(0, std::memory_order_relaxed);
  };
  const double own = take(0);
  for (auto crew = crews_.begin() + 1; crew != crews_.end(); ++crew) {
    double longest = 0;
    for (int rank = 0; rank < crew->kind.threads; ++rank) longest = std::max(longest, take(crew->first + rank));
    longest > 0 && seconds >= kShortestTimedCall ? crew->pace.Record(longest / own) : crew->pace.RecordNothing();
  }
}

bool Team::has_slow_threads() const {
  return std::ranges::any_of(crews_, [](const Crew& crew) { return crew.pace.turns() > 1; });
}

// Never within a step, whose tasks must be shared as they were cut.
void Team::UseSlowThreads(bool use) {
  for (size_t index = 0; index < crews_.size(); ++index) {
    Sharing::Crew& shared = sharing_.crews[index];
    shared.threads = std::max(crews_[index].working.load(std::memory_order_relaxed), index == 0 ? 1 : 0);
    shared.pace = crews_[index].pace.turns();
    if (shared.pace > 1 && !use) shared.threads = 0;
    crews_[index].steals.store(shared.pace == 1, std::memory_order_relaxed);
  }
}

}  // namespace armature
