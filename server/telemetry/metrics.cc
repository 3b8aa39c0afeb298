#include "server/telemetry/metrics.h"

#include "server/telemetry/host.h"

namespace armature::server {

Metrics::Metrics(const Log& log, std::function<void(Scrape&)> collect_more)
    : log_(log), collect_more_(std::move(collect_more)) {}

std::shared_ptr<ModelStats> Metrics::ForModel(const std::string& model, const std::string& version) {
  const MutexLock lock(mutex_);
  // A sweep at every call would make loading many models quadratic.
  if (models_.size() > 2 * models_after_sweep_) {
    std::erase_if(models_, [](const auto& entry) { return entry.second.expired(); });
    models_after_sweep_ = models_.size();
  }
  std::weak_ptr<ModelStats>& known = models_[{model, version}];
  std::shared_ptr<ModelStats> stats = known.lock();
  if (stats == nullptr) known = stats = std::make_shared<ModelStats>(model, version);
  return stats;
}

void Metrics::RecordUnroutedRequest(absl::StatusCode code) {
  const MutexLock lock(mutex_);
  ++unrouted_[code];
}

std::string Metrics::ToText() {
  Scrape scrape;
  {
    const MutexLock lock(mutex_);
    for (const auto& [key, known] : models_) {
      if (const std::shared_ptr<ModelStats> stats = known.lock()) stats->Collect(scrape);
    }
    for (const auto& [code, count] : unrouted_) {
      CollectRequestCount(scrape, {{"model", ""}, {"version", ""}}, code, count);
    }
  }
  for (const auto& [key, count] : log_.counts()) {
    scrape.Counter("armature_log_messages_total", "Log events, those held back by the rate limit included.",
                   {{"level", LevelName(key.first)}, {"event", key.second}}, count);
  }
  scrape.Counter("armature_log_dropped_lines_total", "Log lines lost because stderr would not take them.", {},
                 log_.dropped_lines());
  CollectProcess(scrape);
  CollectSensors(scrape);
  collect_more_(scrape);
  return scrape.ToText();
}

}  // namespace armature::server
