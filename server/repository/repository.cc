#include "server/repository/repository.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "engine/tensor/status.h"
#include "server/repository/text_file.h"

namespace armature::server {
namespace {

// Files must stay as they are for this long before polling acts on them, since a copy may be under way.
constexpr Duration kSettleTime = std::chrono::milliseconds(250);
// A load that lacked memory may succeed with the very same files.
constexpr Duration kMemoryRetryPause = std::chrono::seconds(10);

absl::StatusOr<Config> ReadConfig(const ModelFiles& files, const std::optional<std::string>& json) {
  if (!files.problem.empty()) return Invalid(files.problem);
  const std::filesystem::path file = files.folder / "config.pbtxt";
  absl::StatusOr<Config> config = Config();
  if (json) {
    config = ParseJsonConfig(*json);
  } else if (std::error_code error; std::filesystem::exists(file, error)) {
    ARMATURE_ASSIGN_OR_RETURN(const std::string text, ReadText(file));
    config = ParseConfig(text);
  }
  return config.ok() ? config : Within(json ? "the config in the request" : "config.pbtxt", config.status());
}

// The versions that the policy allows, highest first, and how many of them it wants.
std::pair<std::vector<int64_t>, size_t> Candidates(const inference::ModelVersionPolicy& policy,
                                                   const ModelFiles& files) {
  std::vector<int64_t> versions;
  for (auto it = files.versions.rbegin(); it != files.versions.rend(); ++it) {
    if (!policy.has_specific() || std::ranges::count(policy.specific().versions(), it->first) > 0) {
      versions.push_back(it->first);
    }
  }
  const bool all = policy.has_all() || policy.has_specific();
  return {versions, all ? versions.size() : std::max(policy.latest().num_versions(), 1u)};
}

std::string Quoted(const std::string& name) { return absl::StrCat("\"", Printable(name), "\""); }

}  // namespace

Repository::Repository(Options options, Facilities facilities)
    : options_(std::move(options)), facilities_(std::move(facilities)) {}

Repository::~Repository() {
  Stop();
  if (thread_.joinable()) thread_.join();
}

absl::Status Repository::Open() {
  ARMATURE_ASSIGN_OR_RETURN(converged_, ScanFolder(options_.root));
  const auto asked_for = [&](const std::string& name) { return std::ranges::count(options_.load_at_start, name) > 0; };
  for (const std::string& name : options_.load_at_start) {
    if (name != "*" && !converged_.models.contains(name)) return Invalid("the model folder has no ", Quoted(name));
  }
  for (const auto& [name, files] : converged_.models) {
    if (options_.mode != Mode::kExplicit || asked_for("*") || asked_for(name)) entries_[name];
  }
  return absl::OkStatus();
}

void Repository::Start() {
  thread_ = std::thread([this] { Watch(); });
}

bool Repository::ready() const {
  const std::lock_guard lock(mutex_);
  return ready_;
}

bool Repository::complete() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(entries_, [](const auto& named) { return named.second.versions.empty(); });
}

void Repository::Stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  stop_.notify_all();
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> Repository::Find(const std::string& name,
                                                                     const std::string& version) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return absl::NotFoundError(absl::StrCat("no model ", Quoted(name), " is loaded"));
  const Entry& entry = found->second;
  if (version.empty() && !entry.versions.empty()) return entry.versions.rbegin()->second.model;
  if (entry.versions.empty() && entry.failures.empty()) {
    return absl::UnavailableError(absl::StrCat("model ", Quoted(name), " is still loading"));
  }
  const int64_t number = version.empty() ? entry.failures.rbegin()->first : ParseVersion(version).value_or(-1);
  if (const auto served = entry.versions.find(number); served != entry.versions.end()) return served->second.model;
  if (const auto failure = entry.failures.find(number); failure != entry.failures.end()) {
    return absl::UnavailableError(
        absl::StrCat("model ", Quoted(name), " failed to load: ", failure->second.status.message()));
  }
  return absl::NotFoundError(absl::StrCat("model ", Quoted(name), " has no version ", Quoted(version), " loaded"));
}

std::vector<std::shared_ptr<const ModelVersion>> Repository::ReadyVersions(const std::string& name) const {
  std::vector<std::shared_ptr<const ModelVersion>> ready;
  const std::lock_guard lock(mutex_);
  for (const auto& [entry_name, entry] : entries_) {
    if (!name.empty() && entry_name != name) continue;
    for (const auto& [number, served] : entry.versions) ready.push_back(served.model);
  }
  return ready;
}

std::vector<Repository::IndexEntry> Repository::Index() const {
  const FolderContents contents = ScanFolder(options_.root).value_or(FolderContents());
  std::vector<IndexEntry> index;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    std::map<int64_t, IndexEntry> versions;
    for (const auto& [number, failure] : entry.failures) {
      versions[number] = {.state = "UNAVAILABLE", .reason = std::string(failure.status.message())};
    }
    for (const auto& [number, served] : entry.versions) versions[number].state = "READY";
    for (const auto& [number, row] : versions) index.push_back({name, std::to_string(number), row.state, row.reason});
    if (versions.empty()) index.push_back({.name = name, .state = "LOADING"});
  }
  for (const auto& [name, files] : contents.models) {
    if (!entries_.contains(name)) index.push_back({.name = name, .state = "UNAVAILABLE", .reason = "unloaded"});
  }
  std::ranges::stable_sort(index, {}, &IndexEntry::name);
  return index;
}

absl::Status Repository::Load(const std::string& name, const std::optional<std::string>& config_json) {
  ARMATURE_RETURN_IF_ERROR(CheckExplicit(name));
  const std::lock_guard change(change_mutex_);
  // The name only ever picks from what the scan found: it never becomes a path.
  ARMATURE_ASSIGN_OR_RETURN(const FolderContents contents, ScanFolder(options_.root));
  if (!contents.models.contains(name))
    return absl::NotFoundError(absl::StrCat("the model folder has no ", Quoted(name)));
  return Within(absl::StrCat("cannot load model ", Quoted(name)), Converge(name, contents, config_json, true));
}

absl::Status Repository::Unload(const std::string& name) {
  ARMATURE_RETURN_IF_ERROR(CheckExplicit(name));
  const std::lock_guard change(change_mutex_);
  Publish(name, std::nullopt);
  return absl::OkStatus();
}

absl::Status Repository::CheckExplicit(const std::string& name) const {
  if (options_.mode != Mode::kExplicit) {
    return absl::FailedPreconditionError("loading and unloading on request needs --model-control-mode explicit");
  }
  if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
    return Invalid(Quoted(name), " is not a model's name");
  }
  return absl::OkStatus();
}

void Repository::Watch() {
  LoadFirst(converged_);
  while (options_.mode == Mode::kPoll && Sleep(options_.poll_interval)) Poll();
}

// Returns false once it is time to stop.
bool Repository::Sleep(Duration duration) {
  std::unique_lock lock(mutex_);
  return !stop_.wait_for(lock, duration, [this] { return stopping_; });
}

void Repository::LoadFirst(const FolderContents& contents) {
  const std::lock_guard change(change_mutex_);
  for (const auto& [name, files] : contents.models) {
    if (!Sleep({})) return;
    if (entries_.contains(name)) Converge(name, contents, std::nullopt, false).IgnoreError();
  }
  {
    const std::lock_guard lock(mutex_);
    ready_ = true;
  }
  facilities_.log->Write(Severity::kInfo, "server_ready",
                         absl::StrCat("model versions ready: ", ReadyVersions("").size()));
}

void Repository::Poll() {
  const std::lock_guard change(change_mutex_);
  const absl::StatusOr<FolderContents> first = ScanFolder(options_.root);
  if (!first.ok()) return facilities_.log->Write(Severity::kWarning, "folder_unreadable", first.status().ToString());
  if (*first == converged_ && Clock::now() < next_retry_) return;
  if (!Sleep(kSettleTime)) return;
  const absl::StatusOr<FolderContents> second = ScanFolder(options_.root);
  if (!second.ok()) return;

  next_retry_ = kNever;
  // Unloading comes first, because it frees memory.
  std::vector<std::string> gone;
  for (const auto& [name, entry] : entries_) {
    if (!first->models.contains(name) && !second->models.contains(name)) gone.push_back(name);
  }
  for (const std::string& name : gone) Publish(name, std::nullopt);
  for (const auto& [name, files] : second->models) {
    const auto before = first->models.find(name);
    if (before != first->models.end() && before->second == files && Sleep({})) {
      Converge(name, *second, std::nullopt, false).IgnoreError();
    }
  }
  converged_ = *second;
  if (*first != *second) next_retry_ = Clock::now();
}

absl::Status Repository::Converge(const std::string& name, const FolderContents& contents,
                                  const std::optional<std::string>& config_json, bool retry_failures) {
  Entry old = [&] {
    const std::lock_guard lock(mutex_);
    return entries_[name];
  }();
  const ModelFiles& files = contents.models.at(name);
  absl::StatusOr<Config> config = ReadConfig(files, config_json);
  auto [candidates, wanted] = Candidates(config.value_or(Config()).message.version_policy(), files);
  if (config.ok() && candidates.empty()) config = Invalid("version_policy names no version that the folder has");
  if (!config.ok()) candidates = {files.versions.empty() ? 1 : files.versions.rbegin()->first};

  // A version that cannot be loaded leaves its place to the copy that is already serving, or else to a lower version.
  Entry next;
  absl::Status outcome;
  for (const int64_t number : candidates) {
    if (config.ok() && next.versions.size() >= wanted) break;
    const std::string stamp = absl::StrCat(files.stamp, config.ok() ? files.versions.at(number).stamp : "", "\n",
                                           config_json.value_or(""), "\n", config.status().message());
    if (old.versions.contains(number)) next.versions[number] = old.versions[number];
    if (old.versions.contains(number) && old.versions[number].stamp == stamp) continue;

    Failure failure = old.failures[number];
    if (retry_failures || failure.stamp != stamp + contents.stamp || Clock::now() >= failure.retry_at) {
      const auto loaded = config.ok() ? LoadUnchanged(name, number, files, *config) : config.status();
      if (loaded.ok()) {
        next.versions[number] = {*loaded, stamp};
        continue;
      }
      failure = RecordFailure(name, number, loaded.status(), stamp + contents.stamp);
    }
    next_retry_ = std::min(next_retry_, failure.retry_at);
    outcome.Update(failure.status);
    next.failures[number] = std::move(failure);
  }
  if (next.versions.empty() || !config.ok()) next.versions = old.versions;
  old = {};
  Publish(name, std::move(next));
  return outcome;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> Repository::LoadUnchanged(const std::string& name, int64_t version,
                                                                              const ModelFiles& files,
                                                                              const Config& config) {
  const Time start = Clock::now();
  ARMATURE_ASSIGN_OR_RETURN(auto model, LoadModelVersion(name, version, files, config, facilities_));
  ARMATURE_ASSIGN_OR_RETURN(FolderContents after, ScanFolder(options_.root));
  ModelFiles& files_after = after.models[name];
  if (files_after.stamp != files.stamp || files_after.versions[version] != files.versions.at(version)) {
    return absl::AbortedError("its files changed while they were being read");
  }
  facilities_.log->Write(Severity::kInfo, "model_loaded",
                         absl::StrCat("loaded in ", (Clock::now() - start) / std::chrono::milliseconds(1), " ms"),
                         {{"model", name}, {"version", model->version}});
  return model;
}

Repository::Failure Repository::RecordFailure(const std::string& name, int64_t version, const absl::Status& status,
                                              std::string stamp) {
  const std::string number = std::to_string(version);
  facilities_.log->Write(Severity::kError, "model_load_failed", std::string(status.message()),
                         {{"model", name}, {"version", number}});
  const bool passing = absl::IsResourceExhausted(status) || absl::IsUnavailable(status);
  return {status, std::move(stamp), passing ? Clock::now() + kMemoryRetryPause : kNever,
          facilities_.metrics.ForModel(name, number)};
}

// Swaps in the new state of a model in one step, so that no request falls between two versions.
void Repository::Publish(const std::string& name, std::optional<Entry> entry) {
  const std::map<int64_t, Served> now_served = entry ? entry->versions : std::map<int64_t, Served>();
  for (const auto& [number, served] : now_served) served.model->servable->stats().ready = true;
  Entry old;
  {
    const std::lock_guard lock(mutex_);
    if (const auto node = entries_.extract(name)) old = std::move(node.mapped());
    if (entry) entries_[name] = *std::move(entry);
  }
  for (const auto& [number, served] : old.versions) {
    if (now_served.contains(number)) continue;
    served.model->servable->stats().ready = false;
    facilities_.log->Write(Severity::kInfo, "model_unloaded", "it takes no more requests",
                           {{"model", name}, {"version", served.model->version}});
  }
  old = {};
  // Parsing a model leaves free memory in the middle of the heap, which free() alone does not give back.
  malloc_trim(0);
}

}  // namespace armature::server
