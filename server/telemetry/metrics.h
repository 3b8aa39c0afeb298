// Everything that /metrics shows.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "engine/tensor/mutex.h"
#include "server/telemetry/log.h"
#include "server/telemetry/model_stats.h"
#include "server/telemetry/scrape.h"

namespace armature::server {

class Metrics {
 public:
  // `collect_more` adds the samples of the layers above this one.
  Metrics(const Log& log, std::function<void(Scrape&)> collect_more);

  // The same object while anyone holds it. Its series go away with it.
  std::shared_ptr<ModelStats> ForModel(const std::string& model, const std::string& version);
  // Counts a request that reached no model under empty labels, since the names in it are the client's own.
  void RecordUnroutedRequest(absl::StatusCode code);

  std::string ToText();

 private:
  const Log& log_;
  const std::function<void(Scrape&)> collect_more_;

  Mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<ModelStats>> models_ ABSL_GUARDED_BY(mutex_);
  size_t models_after_sweep_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<absl::StatusCode, uint64_t> unrouted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace armature::server
