// The variables that workers start with.
#include "server/daemon/environment.h"

#include <gtest/gtest.h>

#include <array>

namespace gpumux::server {
namespace {

TEST(Environment, OnlyAPoolHasTheMostConnectionsAndOnlyIfTheOperatorDidNotChoose) {
  constexpr const char* kName = "CUDA_DEVICE_MAX_CONNECTIONS";
  Environment usual = worker_environment(std::array<const char*, 2>{"HOME=/"}.data());
  EXPECT_FALSE(usual.contains(kName));
  widen_for_pool(usual);
  EXPECT_EQ(usual[kName], "32");
  Environment chosen = worker_environment(std::array<const char*, 2>{"CUDA_DEVICE_MAX_CONNECTIONS=4"}.data());
  widen_for_pool(chosen);
  EXPECT_EQ(chosen[kName], "4");
}

TEST(Environment, AWorkerKeepsTheSimulatorsSettingsAndLosesAClients) {
  Environment given = worker_environment(std::array<const char*, 3>{"GPUMUX_SIM_HMM=1", "GPUMUX_SHARE=5"}.data());
  EXPECT_EQ(given["GPUMUX_SIM_HMM"], "1");
  EXPECT_FALSE(given.contains("GPUMUX_SHARE"));
}

}  // namespace
}  // namespace gpumux::server
