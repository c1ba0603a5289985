#include "server/config/source.h"

#include <utility>

#include "server/config/edit.h"
#include "server/config/file.h"
#include "server/config/parse.h"
#include "wire/log.h"

namespace gpumux::server {
namespace {

bool is_blank(std::string_view content) {
  if (content.starts_with(config::kByteOrderMark)) content.remove_prefix(config::kByteOrderMark.size());
  return content.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

std::string differences(const Startup& a, const Startup& b) {
  std::string keys;
  const auto note = [&](bool differs, std::string_view key) {
    if (differs) keys += text("{}{}", keys.empty() ? "" : ", ", key);
  };
  note(a.listen != b.listen, "listen");
  note(a.devices != b.devices, "devices");
  note(a.budget != b.budget, "budget");
  note(a.metrics != b.metrics, "metrics");
  note(a.insecure != b.insecure, "insecure");
  note(a.key != b.key, "key");
  note(a.oversubscribe != b.oversubscribe, "oversubscribe");
  note(a.managed_beyond_card != b.managed_beyond_card, "managed_beyond_card");
  note(a.sandbox != b.sandbox, "sandbox");
  note(a.worker_user != b.worker_user, "worker_user");
  note(a.cache != b.cache, "cache");
  note(a.cache_size != b.cache_size, "cache_size");
  return keys;
}

}  // namespace

std::string Origins::describe(const std::string& table, const std::string& key) const {
  const auto line = lines.find({table, key});
  return text("{}[{}] {}", path.empty() || line == lines.end() ? "" : text("{}:{}: ", path, line->second), table, key);
}

Result<ConfigSource> ConfigSource::open(std::string path, Override override) {
  ConfigSource source;
  source.path_ = std::move(path);
  source.override_ = std::move(override);
  source.seen_ = source.judged_ = source.read();
  auto config = source.parse(source.judged_);
  if (!config) return tl::unexpected(config.error());
  if (source.override_) source.override_(*config);
  source.content_ = source.judged_.content;
  source.asked_ = config->startup;
  source.config_ = std::move(*config);
  return source;
}

bool ConfigSource::reload(const Check& check, bool at_once) {
  if (path_.empty()) return false;
  const Reading before = std::exchange(seen_, read());
  if (!at_once && (seen_ != before || seen_ == judged_)) return false;
  judged_ = seen_;
  auto candidate = parse(judged_).and_then([&](Config parsed) {
    return judge(judged_.content, std::move(parsed), check).map_error([&](const Error& error) {
      if (error.message.starts_with(printable(path_) + ':')) return error;
      return Error{text("{}: {}", printable(path_), error.message)};
    });
  });
  if (!candidate) {
    const std::string& cause = candidate.error().message;
    if (cause != error_) log::warn("the last good configuration stays in force: {}", cause);
    error_ = cause;
    return false;
  }
  const bool mended = !error_.empty();
  const bool changed = adopt(std::move(*candidate));
  if (changed || mended) log::info("reloaded {}", path_);
  return changed;
}

Result<> ConfigSource::change(const TenantChange& change, const Check& check) {
  const Reading now = read();
  const auto present = parse(now);
  if (!present) return fail("the file must be mended first: {}", present.error().message);
  auto content = config::edit_tenant(now.content, *present, change);
  if (!content) return tl::unexpected(content.error());
  // A fault has no line here, since its text is never written.
  auto parsed = config::parse_config(*content);
  if (!parsed) return fail("{}", parsed.error().cause);
  auto candidate = judge(std::move(*content), std::move(*parsed), check);
  if (!candidate) return tl::unexpected(candidate.error());
  if (!path_.empty() && candidate->content != now.content) {
    if (auto written = config::replace_file(path_, now.content, candidate->content); !written) return written;
  }
  seen_ = judged_ = {.content = candidate->content};
  adopt(std::move(*candidate));
  return {};
}

ConfigSource::Reading ConfigSource::read() const {
  if (path_.empty()) return {.content = content_};
  auto content = config::read_file(path_);
  return content ? Reading{.content = std::move(*content)} : Reading{.failure = content.error().message};
}

Result<Config> ConfigSource::parse(const Reading& reading) const {
  if (!reading.failure.empty()) return fail("{}", reading.failure);
  // An editor or a full disk can empty a file, and that must not lift every limit.
  if (is_blank(reading.content) && !is_blank(content_)) {
    return fail("{}: it is empty. To clear every setting, leave the line version = 1", printable(path_));
  }
  auto parsed = config::parse_config(reading.content);
  if (!parsed) return fail("{}:{}: {}", printable(path_), parsed.error().line, parsed.error().cause);
  parsed->origins.path = printable(path_);
  return std::move(*parsed);
}

Result<ConfigSource::Candidate> ConfigSource::judge(std::string content, Config parsed, const Check& check) const {
  if (override_) override_(parsed);
  Startup startup = std::exchange(parsed.startup, config_.startup);
  if (auto checked = check ? check(parsed) : Result<>(); !checked) return tl::unexpected(checked.error());
  return Candidate{std::move(content), std::move(parsed), std::move(startup)};
}

bool ConfigSource::adopt(Candidate candidate) {
  if (candidate.startup != asked_ && candidate.startup != config_.startup) {
    log::warn("{}: restart the server to apply {}", path_, differences(candidate.startup, config_.startup));
  }
  asked_ = std::move(candidate.startup);
  content_ = std::move(candidate.content);
  error_.clear();
  const bool changed = candidate.config != config_;
  config_ = std::move(candidate.config);
  return changed;
}

}  // namespace gpumux::server
