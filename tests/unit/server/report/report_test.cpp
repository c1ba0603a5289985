// A snapshot as JSON and as metrics.
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <sstream>

#include "server/report/json.h"
#include "server/report/metrics.h"
#include "wire/protocol.h"

namespace gpumux::server {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kGiB = uint64_t{1} << 30;
constexpr size_t kMaxReport = size_t{192} * 1024;

// No two figures are the same, so that a swap shows.
Snapshot sample() {
  const Rules rules{{.bytes = 4 * kGiB}, {.percent = 30}, {}, 0, {"1"}, 40, wire::Priority::low, 12.5};
  return {.driver_version = 13020,
          .simulated = true,
          .as_operator = true,
          .config_path = "/etc/g.toml",
          .host_budget = 1000,
          .host_used = 2,
          .counters = {3, 4, 5, 6, 7},
          .devices = {{"Card",
                       "GPU-1",
                       9,
                       0,
                       {true, false, true, false},
                       80 * kGiB,
                       11,
                       12,
                       13,
                       14,
                       15,
                       16,
                       17,
                       18,
                       19,
                       0.25,
                       true,
                       false,
                       {51, 52, 53, 54, 55, 56, 0.5, 0.25},
                       57,
                       58}},
          .clients = {{21,
                       "train",
                       "a",
                       22,
                       23,
                       true,
                       24,
                       {25, 50, wire::Priority::high, "p", 75},
                       26,
                       27,
                       {{1, 100, 200, 300, 400, 0.1, {61, 62, 63, 64, 66, 0, 2, 0}, 67},
                        {0, 0, 1, 2, 3, 0.2, {10, 20, 30, 40, 54, 70, 1, 7}, 80}},
                       wire::kUnlimited}},
          .queue = {{1, "late", "a", 31, wire::Priority::normal, 1.5, "no room"}},
          .tenants = {{"a", true, {{1001}, {{.path = "/a"}}, {}, rules}, 41, 42, 43, 44}},
          .oversubscribe = Oversubscription::swap};
}

Json status(const Snapshot& snapshot) {
  const std::string json = status_json(snapshot);
  EXPECT_LE(json.size(), kMaxReport);
  return Json::parse(json);
}

std::vector<std::string> lines(const std::string& whole) {
  std::vector<std::string> all;
  std::istringstream in(whole);
  for (std::string line; std::getline(in, line);) all.push_back(line);
  return all;
}

std::string manual() {
  std::ostringstream out;
  out << std::ifstream(GPUMUX_MANUAL).rdbuf();
  return out.str();
}

TEST(StatusJson, HasEveryFigure) {
  EXPECT_EQ(status(sample()).dump(1),
            Json::parse(R"({"version":")" GPUMUX_VERSION R"(","protocol":)" + text("{}", wire::kVersion) + R"(,
    "driver_version":"13.2","simulated":true,"operator":true,"stopping":false,"keyed_addresses":[],"oversubscribe":"swap",
    "config":{"path":"/etc/g.toml","error":null},"host":{"budget":1000,"used":2},
    "counters":{"admitted":3,"refused":4,"refused_allocations":5,"lost_workers":6,"warm_starts":7},
    "defaults":{"memory":null,"pinned":null,"host":null,"clients":null,"devices":null,"share":null,"limit":null,
      "priority":null},
    "devices":[{"index":0,"name":"Card","uuid":"GPU-1","compute_capability":"9.0","memory":85899345920,"budget":11,
      "used":12,"promised":13,"free":14,"overhead":15,"outside":16,"driver_used":17,"clients":18,"spares":19,
      "gpu_seconds":0.25,"taking_turns":true,"draining":false,"resident":51,"spilled":52,"swapped":53,"immovable":54,
      "swapped_in":55,"swapped_out":56,"swap_in_seconds":0.5,"swap_out_seconds":0.25,"swap_in_rate":110,
      "swap_out_rate":224,"integrated":true,"maps_host":false,"pages":true,"has_hmm":false,"maps_memory":true,
      "worker_overhead":57,"member_overhead":58}],
    "clients":[{"id":21,"program":"train","tenant":"a","pid":22,"worker_pid":23,"transport":"tcp","device":1,"lease":24,
      "share":25,"limit":50,"priority":"high","pool":"p","sms":75,"pinned":26,"host":27,
      "quota":100,"total":201,"used":302,"overhead":403,"gpu_seconds":0.3,"spill":"unlimited","resident":71,
      "spilled":82,"swapped":93,"immovable":104,"swapped_in":120,"swapped_out":70,"swap_in_seconds":3,
      "swap_out_seconds":7,"swap_in_rate":40,"swap_out_rate":10,"swap_space":147,"devices":[
        {"device":1,"quota":100,"total":200,"used":300,"overhead":400,"gpu_seconds":0.1,"resident":61,"spilled":62,
         "swapped":63,"immovable":64,"swapped_in":66,"swapped_out":0,"swap_in_seconds":2,"swap_out_seconds":0,
         "swap_in_rate":33,"swap_out_rate":null,"swap_space":67},
        {"device":0,"quota":null,"total":1,"used":2,"overhead":3,"gpu_seconds":0.2,"resident":10,"spilled":20,
         "swapped":30,"immovable":40,"swapped_in":54,"swapped_out":70,"swap_in_seconds":1,"swap_out_seconds":7,
         "swap_in_rate":54,"swap_out_rate":10,"swap_space":80}]}],
    "queue":[{"position":1,"program":"late","tenant":"a","pid":31,"priority":"normal","seconds":1.5,
      "reason":"no room"}],
    "tenants":[{"name":"a","configured":true,"users":[1001],"listeners":["unix:/a"],"keys":[],"clients":41,"used":42,"pinned":43,
      "host":44,"rules":{"memory":"4 GiB","pinned":"30%","host":null,"clients":0,"devices":["1"],"share":40,
        "limit":12.5,"priority":"low"}}],
    "devices_omitted":0,"clients_omitted":0,"queue_omitted":0,"tenants_omitted":0})")
                .dump(1));
}

TEST(StatusJson, WhatIsUnsetIsNull) {
  const Json json = status({.devices = {{}}, .clients = {{}}});
  for (const char* key : {"lease", "quota", "limit", "pool", "sms", "device", "spill"}) {
    EXPECT_TRUE(json.at("clients").at(0).at(key).is_null()) << key;
  }
  EXPECT_TRUE(json.at("devices").at(0).at("driver_used").is_null());
  EXPECT_TRUE(json.at("config").at("path").is_null());
}

TEST(StatusJson, AnAmountReadsBackExactly) {
  const auto spelling = [](const wire::Amount& amount) {
    return status({.defaults = {.memory = amount}}).at("defaults").at("memory").get<std::string>();
  };
  EXPECT_EQ(spelling({.bytes = kGiB / 2 * 3}), "1.5 GiB");
  EXPECT_EQ(spelling({.bytes = uint64_t{1025} << 20}), "1025 MiB");
  EXPECT_EQ(spelling({.percent = 0.00001}), "0.00001%");
  std::mt19937_64 random(3);
  for (int round = 0; round < 200; ++round) {
    const wire::Amount size{.bytes = (random() % 100'000 + 1) << random() % 44};
    const wire::Amount part = wire::parse_amount(text("{}.{}%", random() % 100, random() % 100'000 + 1)).value();
    for (const wire::Amount& amount : {size, part}) EXPECT_TRUE(wire::parse_amount(spelling(amount)) == amount);
  }
}

TEST(StatusJson, HoldsTheUsualMostClientsBesideLongLists) {
  const std::string name(wire::kMaxName, 'n');
  const uint64_t size = 100 * kGiB;
  Snapshot snapshot = sample();
  snapshot.devices.resize(8, snapshot.devices[0]);
  snapshot.clients.assign(Config().max_clients, {1'000'000,
                                                 name,
                                                 name,
                                                 4'000'000,
                                                 4'000'000,
                                                 false,
                                                 1'000'000,
                                                 {10000, 33.3, wire::Priority::normal, name, 33.3},
                                                 size,
                                                 size,
                                                 {{7, size, size, size, kGiB, 123456.123456}}});
  snapshot.queue.resize(2000, snapshot.queue[0]);
  snapshot.tenants.resize(2000, snapshot.tenants[0]);
  const Json json = status(snapshot);
  EXPECT_EQ(json.at("clients_omitted").get<size_t>(), 0U);
  EXPECT_GT(json.at("queue").size(), 20U);
  EXPECT_GT(json.at("tenants").size(), 20U);
}

TEST(StatusJson, ALongListOfClientsKeepsWhatIsOnTheHost) {
  Snapshot snapshot = sample();
  snapshot.clients[0].devices = {{.total = 80 * kGiB, .used = 60 * kGiB, .whereabouts = {kGiB, 19 * kGiB, 40 * kGiB}}};
  snapshot.clients.resize(Config().max_clients, snapshot.clients[0]);
  const Json json = status(snapshot);
  EXPECT_EQ(json.at("clients_omitted").get<size_t>(), 0U);
  const Json& last = json.at("clients").back();
  EXPECT_EQ(last.at("spill").get<std::string>(), "unlimited");
  EXPECT_EQ(last.at("devices").at(0).at("spilled").get<uint64_t>(), 19 * kGiB);
  EXPECT_EQ(last.at("devices").at(0).at("swapped").get<uint64_t>(), 40 * kGiB);
}

TEST(StatusJson, CountsWhatDoesNotFit) {
  const std::string quotes(5000, '"');
  Snapshot snapshot = sample();
  snapshot.config_path = snapshot.config_error = snapshot.queue[0].reason = snapshot.clients[0].tenant = quotes;
  snapshot.defaults.devices.assign(1000, quotes);
  snapshot.devices.resize(1000);
  snapshot.clients.resize(1000, snapshot.clients[0]);
  snapshot.queue.resize(1000, snapshot.queue[0]);
  snapshot.tenants.resize(1000);
  snapshot.tenants[1].tenant.users.resize(200'000);
  const Json json = status(snapshot);
  for (const std::string list : {"devices", "clients", "queue", "tenants"}) {
    EXPECT_FALSE(json.at(list).empty()) << list;
    EXPECT_EQ(json.at(list).size() + json.at(list + "_omitted").get<size_t>(), 1000U) << list;
  }
}

TEST(Metrics, HaveBaseUnitsAndNoSampleForWhatIsUnset) {
  const std::string metrics = metrics_text(sample());
  for (const std::string line : {
           "# TYPE gpumux_admitted_total counter\ngpumux_admitted_total 3",
           "# TYPE gpumux_queue_length gauge\ngpumux_queue_length 1",
           "gpumux_config_ok 1",
           "gpumux_queue_longest_wait_seconds 1.5",
           R"(gpumux_device_memory_bytes{device="0"} 85899345920)",
           R"(gpumux_device_taking_turns{device="0"} 1)",
           R"(gpumux_client_limit_ratio{client="21",tenant="a",program="train"} 0.5)",
           R"(gpumux_client_gpu_seconds_total{client="21",tenant="a",program="train",device="1"} 0.1)",
           R"(gpumux_oversubscribe_info{mode="swap"} 1)",
           R"(gpumux_device_resident_bytes{device="0"} 51)",
           R"(gpumux_device_spilled_bytes{device="0"} 52)",
           R"(gpumux_device_swapped_bytes{device="0"} 53)",
           R"(gpumux_device_immovable_bytes{device="0"} 54)",
           R"(gpumux_device_swapped_in_bytes_total{device="0"} 55)",
           R"(gpumux_device_swapped_out_bytes_total{device="0"} 56)",
           R"(gpumux_device_swap_in_seconds_total{device="0"} 0.5)",
           R"(gpumux_device_swap_out_seconds_total{device="0"} 0.25)",
           R"(gpumux_client_spill_unlimited{client="21",tenant="a",program="train"} 1)",
           R"(gpumux_client_spilled_bytes{client="21",tenant="a",program="train",device="1"} 62)",
           R"(gpumux_client_swap_space_bytes{client="21",tenant="a",program="train",device="0"} 80)",
           R"(gpumux_tenant_queue_length{tenant="a"} 1)",
           R"(gpumux_tenant_max_pinned_bytes{tenant="a"} 300)",
           R"(gpumux_tenant_max_clients{tenant="a"} 0)",
       }) {
    EXPECT_NE(metrics.find("\n" + line + "\n"), std::string::npos) << line;
  }
  EXPECT_EQ(metrics.find("\ngpumux_tenant_max_host_bytes"), std::string::npos);
  EXPECT_EQ(metrics.find("\ngpumux_client_max_spill"), std::string::npos);
  EXPECT_NE(metrics_text({.config_error = "bad"}).find("\ngpumux_config_ok 0\n"), std::string::npos);
}

TEST(Metrics, EachSeriesComesOnceUnderItsOwnHeading) {
  Snapshot snapshot = sample();
  snapshot.devices.push_back(snapshot.devices[0]);
  snapshot.clients.push_back(snapshot.clients[0]);
  ++snapshot.clients[1].id;
  std::set<std::string> seen;
  std::string heading;
  for (const std::string& line : lines(metrics_text(snapshot))) {
    EXPECT_TRUE(seen.insert(line.substr(0, line.rfind(' '))).second) << line;
    if (line.starts_with("# HELP ")) {
      heading = line.substr(7, line.find(' ', 7) - 7);
    } else {
      const std::string rest = line.starts_with("# TYPE ") ? line.substr(7) : line;
      EXPECT_EQ(rest.substr(0, rest.find_first_of(" {")), heading);
    }
  }
}

TEST(Reports, AClientsTextStaysText) {
  Snapshot snapshot = sample();
  snapshot.clients[0].program = "a\"} 1\nb\\\x1b\xff\u00e9";
  EXPECT_EQ(status(snapshot).at("clients").at(0).at("program").get<std::string>(), "a\"} 1?b\\??\u00e9");
  const std::string metrics = metrics_text(snapshot);
  EXPECT_NE(metrics.find("program=\"a\\\"} 1?b\\\\??\u00e9\"} 25\n"), std::string::npos);
  EXPECT_EQ(lines(metrics).size(), lines(metrics_text(sample())).size());
}

void expect_documented(const Json& json, const std::string& page) {
  if (!json.is_structured()) return;
  for (auto item = json.begin(); item != json.end(); ++item) {
    EXPECT_TRUE(json.is_array() || page.find("`" + item.key() + "`") != std::string::npos) << item.key();
    expect_documented(*item, page);
  }
}

TEST(Reports, TheManualHasEveryFieldAndMetric) {
  const std::string page = manual();
  expect_documented(status(sample()), page);
  for (const std::string& line : lines(metrics_text({}))) {
    if (!line.starts_with("# TYPE ")) continue;
    EXPECT_NE(page.find("`" + line.substr(7, line.rfind(' ') - 7) + "`"), std::string::npos) << line;
  }
}

}  // namespace
}  // namespace gpumux::server
