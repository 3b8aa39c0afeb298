// Builds the plans of one model for one device, and keeps the recent ones.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/backends/weight_cache.h"
#include "engine/graph/network.h"
#include "engine/runtime/expansion.h"
#include "engine/runtime/lru_cache.h"
#include "engine/runtime/model.h"
#include "engine/runtime/plan.h"
#include "engine/tensor/mutex.h"

namespace armature {

// As much of a network as can be planned before a computed value decides a size. Most models are one stage.
struct Stage {
  uint64_t serial = 0;
  Plan plan;
  std::vector<TensorId> inputs;
  std::vector<Expansion::Result> results;
  Remainder rest;
};

// Thread-safe. Keys are composed in a string of the caller's, so that finding a cached stage allocates nothing.
class Planner {
 public:
  using StageOrError = absl::StatusOr<std::shared_ptr<const Stage>>;

  // The references must outlive it.
  Planner(const Network& network, const ModelOptions& options, WeightCache& weights, Device device);

  // `inputs` match the network's. Null if it is not cached.
  std::shared_ptr<const Stage> FindFirstStage(absl::Span<const TensorView> inputs, std::string& key);
  StageOrError FirstStage(absl::Span<const TensorView> inputs, const PrepareOptions& options, std::string& key);
  // What follows `previous`, which has run. `data` is indexed by TensorId.
  StageOrError NextStage(const Stage& previous, absl::Span<const void* const> data, std::string& key);

  const Device& device() const { return device_; }
  size_t memory_bytes() const;
  // Drops all but the `keep` most recent first stages, and as many later ones.
  void Release(size_t keep);

 private:
  StageOrError BuildFirstStage(absl::Span<const TensorView> inputs, const PrepareOptions& options,
                               const std::string& key);
  StageOrError Build(const Remainder& from, absl::Span<const void* const> data, const PrepareOptions& options);
  void ReportFallbacks(const Plan& plan);
  void ReportSteps(const Plan& plan) const;

  const Network& network_;
  const ModelOptions& options_;
  WeightCache& weights_;
  const Device device_;
  const std::vector<bool> is_parameter_;

  // Apart, so that the many stages that data may call for do not push out the first ones.
  LruCache<std::shared_ptr<const Stage>> first_stages_;
  LruCache<std::shared_ptr<const Stage>> later_stages_;
  std::atomic<uint64_t> next_serial_ = 0;
  // Workers that meet a new shape together would otherwise each pack the weights.
  Mutex first_stage_mutex_;
  Mutex reported_mutex_;
  std::set<std::string> reported_nodes_ ABSL_GUARDED_BY(reported_mutex_);
};

}  // namespace armature
