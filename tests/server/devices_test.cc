#include <gtest/gtest.h>

#include <cmath>

#include "server/devices/agreement.h"
#include "server/devices/memory_budget.h"
#include "tests/support/expect.h"

namespace armature::server {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;

TEST(MemoryBudget, ReclaimsBeforeItRefuses) {
  MemoryBudget budget(100);
  Reservation cache(budget);
  Reservation model(budget);
  const Reclaimer reclaimer(budget, [&] { cache.Set(0); });
  EXPECT_TRUE(IsOk(cache.Resize(60)));
  EXPECT_TRUE(IsOk(model.Resize(70)));
  EXPECT_EQ(cache.bytes(), 0);
  EXPECT_TRUE(FailsWith(model.Grow(31), "needs 31 bytes"));
  EXPECT_TRUE(FailsWith(cache.Resize(SIZE_MAX), "has 30 left"));
  { const Reservation moved = std::move(model); }
  EXPECT_EQ(budget.reserved(), 0);
}

Tensor Floats(const std::vector<float>& values) {
  return Must(Tensor::Copy({DataType::kFloat32, {static_cast<int64_t>(values.size())}}, values));
}

TEST(Agreement, ToleratesRoundingAndNothingMore) {
  const Tensor cpu = Floats({10, 0, NAN, INFINITY});
  EXPECT_TRUE(IsOk(CheckAgreement(Floats({10.001, 0.01, NAN, INFINITY}), cpu, false)));
  EXPECT_TRUE(FailsWith(CheckAgreement(Floats({10, 0.2, NAN, INFINITY}), cpu, false), "1 of 4 values"));
  EXPECT_TRUE(IsOk(CheckAgreement(Floats({10, 0.2, NAN, INFINITY}), cpu, true)));
  EXPECT_TRUE(FailsWith(CheckAgreement(Floats({NAN, 0, 0, INFINITY}), cpu, true), "2 of 4 values"));
  EXPECT_TRUE(FailsWith(CheckAgreement(Floats({10}), cpu, false), "the CPU's is float32[4]"));
}

}  // namespace
}  // namespace armature::server
