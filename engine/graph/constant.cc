#include "engine/graph/constant.h"

#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

#include "engine/tensor/mutex.h"
#include "engine/tensor/status.h"

namespace armature {
namespace {

// Up to this size a tensor is keyed by its content, so that one made anew for each plan finds its packed form again.
constexpr size_t kHashedBytes = 64 << 10;
// Up to this size values are kept once they are known.
constexpr size_t kKeptBytes = 4 << 10;
// A constant that would take more recipes than this to load is worked out when it is derived. That bounds the depth of
// Load's recursion, and the work it repeats where sources are shared.
constexpr int kMaxRecipes = 64;

// 128 bits wide, since equal keys are taken for equal values. Abseil's hash has 64.
class KeyHasher {
 public:
  explicit KeyHasher(std::string_view domain) { AddBytes(domain.data(), domain.size()); }

  void Add(uint64_t word) {
    key_[0] = Scramble(key_[0] ^ word);
    key_[1] = Scramble(key_[1] + key_[0]);
    key_[0] += key_[1];
  }
  void AddBytes(const void* data, size_t size) {
    Add(size);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(data) + at, std::min(sizeof(word), size - at));
      Add(word);
    }
  }
  void Add(const TensorInfo& info) {
    Add(static_cast<uint64_t>(info.type));
    AddAll(info.shape);
    AddAll(info.quant.scales);
    AddAll(info.quant.zero_points);
    Add(info.quant.axis);
  }
  const Constant::Key& key() const { return key_; }

 private:
  template <typename T>
  void AddAll(const std::vector<T>& values) {
    AddBytes(values.data(), values.size() * sizeof(T));
  }
  // One to one, so no step loses what was hashed before it.
  static uint64_t Scramble(uint64_t x) {
    x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15u;
    return x ^ (x >> 29);
  }

  Constant::Key key_ = {1, 2};
};

Constant::Key KeyOf(const Tensor& tensor) {
  static std::atomic<uint64_t> next_serial = 0;
  const bool by_content = tensor.info().bytes() <= kHashedBytes;
  KeyHasher hasher(by_content ? "content" : "serial");
  hasher.Add(tensor.info());
  if (by_content) {
    hasher.AddBytes(tensor.data(), tensor.info().bytes());
  } else {
    hasher.Add(next_serial++);
  }
  return hasher.key();
}

}  // namespace

struct Constant::State {
  struct Derivation {
    std::vector<Constant> sources;
    Recipe recipe;
    Inverse inverse;
  };

  TensorInfo info;
  Key key;
  Constant original;  // Set if this is another constant's bytes under a new description.
  int recipes = 0;    // How many a Load may run.

  Mutex mutex;
  // One of these two is set.
  std::optional<absl::StatusOr<Tensor>> values ABSL_GUARDED_BY(mutex);
  std::shared_ptr<const Derivation> derivation ABSL_GUARDED_BY(mutex);
  bool restored ABSL_GUARDED_BY(mutex) = false;
  std::atomic<bool> has_run = false;
};

Constant::Constant(Tensor tensor) : state_(std::make_shared<State>()) {
  state_->info = tensor.info();
  state_->key = KeyOf(tensor);
  const MutexLock lock(state_->mutex);
  state_->values = std::move(tensor);
}

Constant Constant::Derive(TensorInfo info, std::string_view name, std::vector<Constant> sources, Recipe recipe,
                          Inverse inverse) {
  Constant original;
  if (!recipe) {
    // The key must not depend on the shapes that the bytes had on the way, which differ from plan to plan.
    original = sources[0].state_->original ? sources[0].state_->original : sources[0];
    if (info == original.info()) return original;
    sources = {original};
    // Load gives a result its description.
    recipe = [](absl::Span<const Tensor> loaded) { return loaded[0]; };
    inverse = [](const Tensor& result) { return result; };
  }
  Constant derived;
  derived.state_ = std::make_shared<State>();
  State& state = *derived.state_;
  KeyHasher hasher("derived");
  hasher.AddBytes(name.data(), name.size());
  hasher.Add(info);
  state.recipes = 1;
  for (const Constant& source : sources) {
    for (uint64_t word : source.key()) hasher.Add(word);
    state.recipes += source.state_->recipes;
  }
  state.info = std::move(info);
  state.key = hasher.key();
  state.original = std::move(original);
  MutexLock lock(state.mutex);
  state.derivation =
      std::make_shared<State::Derivation>(State::Derivation{std::move(sources), std::move(recipe), std::move(inverse)});
  if (state.recipes > kMaxRecipes) {
    lock.Unlock();
    absl::StatusOr<Tensor> values = derived.Load();
    lock.Lock();
    state.values = std::move(values);
    state.derivation = nullptr;
    state.original = Constant();
    state.recipes = 0;
  }
  return derived;
}

const TensorInfo& Constant::info() const { return state_->info; }

const Constant::Key& Constant::key() const { return state_->key; }

absl::StatusOr<Tensor> Constant::Load() const {
  MutexLock lock(state_->mutex);
  if (state_->values) return *state_->values;
  const std::shared_ptr<const State::Derivation> derivation = state_->derivation;
  lock.Unlock();

  std::vector<Tensor> sources;
  for (const Constant& source : derivation->sources) {
    ARMATURE_ASSIGN_OR_RETURN(sources.emplace_back(), source.Load());
  }
  ARMATURE_ASSIGN_OR_RETURN(Tensor result, derivation->recipe(sources));
  if (result.type() != info().type || result.info().bytes() != info().bytes()) {
    return absl::InternalError(
        absl::StrCat("a constant of ", ToString(info()), " was computed as ", ToString(result.info())));
  }
  result = result.As(info());
  state_->has_run = true;
  if (info().bytes() <= kKeptBytes) {
    lock.Lock();
    state_->values = result;
    state_->derivation = nullptr;
  }
  return result;
}

void Constant::RestoreFrom(std::function<absl::StatusOr<Tensor>()> restore) const {
  if (info().bytes() <= kKeptBytes) return;
  const bool had_run = state_->has_run;
  auto derivation = std::make_shared<const State::Derivation>(
      State::Derivation{.recipe = [restore](absl::Span<const Tensor>) { return restore(); }});
  {
    const MutexLock lock(state_->mutex);
    if (std::exchange(state_->restored, true)) return;
    state_->values.reset();
    state_->derivation.swap(derivation);
  }
  if (derivation == nullptr || !derivation->inverse || !had_run) return;
  derivation->sources[0].RestoreFrom(
      [restore = std::move(restore), inverse = derivation->inverse, info = info()]() -> absl::StatusOr<Tensor> {
        ARMATURE_ASSIGN_OR_RETURN(const Tensor result, restore());
        return inverse(result.As(info));
      });
}

Constant Constant::quantized() const {
  Constant source;
  source.state_ = quantized_;
  return source;
}

size_t Constant::resident_bytes() const {
  const MutexLock lock(state_->mutex);
  return state_->values ? info().bytes() : 0;
}

}  // namespace armature
