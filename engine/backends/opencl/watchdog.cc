#include "engine/backends/opencl/watchdog.h"

#include <utility>

#include "engine/tensor/mutex.h"

namespace armature::opencl {

struct Watchdog::Mailbox {
  Mutex mutex;
  Condition changed;
  std::function<absl::Status()> job ABSL_GUARDED_BY(mutex);
  std::optional<absl::Status> result ABSL_GUARDED_BY(mutex);
  bool closed ABSL_GUARDED_BY(mutex) = false;

  void Serve() {
    MutexLock lock(mutex);
    while (true) {
      while (!job && !closed) changed.Wait(mutex);
      if (!job) return;
      std::function<absl::Status()> taken = std::exchange(job, nullptr);
      lock.Unlock();
      absl::Status status = taken();
      taken = nullptr;
      lock.Lock();
      result = std::move(status);
      changed.NotifyAll();
    }
  }
};

Watchdog::Watchdog() : mailbox_(std::make_shared<Mailbox>()), thread_(&Mailbox::Serve, mailbox_) {}

Watchdog::~Watchdog() {
  {
    const MutexLock lock(mailbox_->mutex);
    mailbox_->closed = true;
  }
  mailbox_->changed.NotifyAll();
  if (thread_.joinable()) thread_.join();
}

std::optional<absl::Status> Watchdog::Run(std::function<absl::Status()> job, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const MutexLock lock(mailbox_->mutex);
  mailbox_->job = std::move(job);
  mailbox_->changed.NotifyAll();
  while (!mailbox_->result && mailbox_->changed.WaitUntil(mailbox_->mutex, deadline)) continue;
  if (!mailbox_->result) thread_.detach();
  return std::exchange(mailbox_->result, std::nullopt);
}

}  // namespace armature::opencl
