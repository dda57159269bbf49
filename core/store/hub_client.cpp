#include "core/store/hub_client.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "core/base/units.h"
#include "core/store/etag.h"

namespace redco {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
// The first request gives up soon, as the likeliest cause is that there is no network. Later ones hold on.
constexpr int kMaxListFailures = 3;
constexpr int kMaxFileFailures = 8;
constexpr double kMaxPauseSeconds = 60;
constexpr int64_t kMinProgressBytes = 16 * kMiB;
constexpr auto kProgressInterval = std::chrono::milliseconds(100);

std::optional<int64_t> leading_count(std::string_view text) {
  int64_t count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc() || count < 0)
    return std::nullopt;
  return count;
}

bool is_transient(const HttpResponse& response) {
  if (!response.failure.empty()) return !response.is_untrusted;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

std::string cause_of(const HttpResponse& response) {
  return response.failure.empty() ? fmt::format("HTTP status {}", response.status) : response.failure;
}

std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Where in the file the body starts. A server that ignores the range sends all of it.
std::optional<int64_t> first_byte_of(const HttpResponse& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");
  return leading_count(range.substr(range.find(' ') + 1));
}

void empty_out(const File& file) {
  if (::ftruncate(file.descriptor(), 0) != 0) fail_run("{}: cannot empty it; delete it", file.path().string());
}

}  // namespace

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_name(std::string_view text) { return !text.empty() && text[0] != '.' && escape_segment(text) == text; }

HubClient::HubClient(const RepositoryName& repository, HubSettings settings)
    : repository_(repository.name),
      noun_(repository.noun()),
      page_(settings.endpoint + (repository.kind == RepositoryKind::model ? "/" : "/datasets/") + repository.name),
      settings_(std::move(settings)) {}

Listing HubClient::list(const std::string& revision, Patience patience) {
  std::string body;
  const HttpRequest request{
      .url = fmt::format("{}/api/{}s/{}/revision/{}", settings_.endpoint, noun_, repository_, escape_segment(revision)),
      .total_seconds = patience == Patience::brief ? settings_.refresh_seconds : 0,
      .receive = [&](const HttpResponse&, std::string_view bytes) { body += bytes; }};
  for (int failures = 1;; ++failures) {
    body.clear();
    const HttpResponse response = follow(request);
    if (response.succeeded()) break;
    if (!pause_before_retry(response, failures, patience == Patience::brief ? 1 : kMaxListFailures)) {
      fail(response, revision, "");
    }
  }
  const Json answer = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  Listing listing{.commit = text_at(answer, "sha")};
  const auto siblings = answer.find("siblings");
  if (!is_commit(listing.commit) || siblings == answer.end() || !siblings->is_array()) {
    fail_run("{}: {} did not answer as a model hub does. Check HF_ENDPOINT, and any proxy on the way.", repository_,
             settings_.endpoint);
  }
  for (const Json& sibling : *siblings) listing.file_names.push_back(text_at(sibling, "rfilename"));
  return listing;
}

RemoteFile HubClient::describe(const std::string& commit, const std::string& name) {
  std::string url = fmt::format("{}/resolve/{}", page_, commit);
  for (const Path& part : Path(name)) url += "/" + escape_segment(part.string());
  HttpResponse response;
  for (int failures = 1;; ++failures) {
    response = follow({.url = url, .head_only = true});
    if (response.succeeded() || !response.redirect.empty()) break;
    if (!pause_before_retry(response, failures, kMaxFileFailures)) fail(response, commit, name);
  }
  const auto either = [&](const char* linked, const char* plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  std::string etag = either("x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const std::optional<int64_t> size_bytes = leading_count(either("x-linked-size", "content-length"));
  if (!is_plain_name(etag) || !size_bytes) {
    fail_run("{}: the answer lacks a valid ETag or size. Check HF_ENDPOINT, and any proxy on the way.", url);
  }
  return {name, url, etag, *size_bytes};
}

void HubClient::download(const RemoteFile& remote, const File& target) {
  // The part that an earlier try left may be what is wrong, so there is a second try from the start.
  for (int tries = 0; tries < 2; ++tries) {
    transfer(remote, target);
    if (matches_etag(target, remote.etag)) return;
    empty_out(target);
  }
  fail_run(
      "{}: what the server sends does not have the hash that it announced. Check HF_ENDPOINT, and any proxy on the "
      "way.",
      remote.url);
}

void HubClient::transfer(const RemoteFile& remote, const File& target) {
  if (target.size_bytes() > remote.size_bytes) empty_out(target);
  const bool reports = settings_.progress && remote.size_bytes >= kMinProgressBytes;
  Clock::time_point next_report;
  int64_t done_bytes = target.size_bytes();
  for (int failures = 0; done_bytes < remote.size_bytes;) {
    const int64_t first_byte = done_bytes;
    std::optional<int64_t> at;
    const auto receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (!at) at = first_byte_of(response);
      if (!at || *at > done_bytes || *at + std::ssize(bytes) > remote.size_bytes) {
        empty_out(target);
        fail_run("{}: the server sent bytes outside the {} that it announced. Check any proxy on the way.", remote.url,
                 format_count(remote.size_bytes));
      }
      target.write_at(*at, bytes.data(), std::ssize(bytes));
      *at += std::ssize(bytes);
      done_bytes = std::max(done_bytes, *at);
      if (reports && done_bytes < remote.size_bytes && Clock::now() >= next_report) {
        settings_.progress(remote.name, done_bytes, remote.size_bytes);
        next_report = Clock::now() + kProgressInterval;
      }
    };
    // Each try starts from the hub again, since the link that it redirects to expires.
    HttpResponse response = follow({.url = remote.url, .first_byte = first_byte, .receive = receive});
    if (done_bytes == remote.size_bytes) break;
    if (response.succeeded()) {
      // A whole answer of the wrong size is some other document, such as a proxy's log-in page.
      if (response.status == 200 && !response.header("content-length").empty()) {
        empty_out(target);
        done_bytes = 0;
      }
      response.failure =
          fmt::format("it sent {} of {} bytes", format_count(at.value_or(0)), format_count(remote.size_bytes));
    }
    failures = done_bytes > first_byte ? 1 : failures + 1;
    if (!pause_before_retry(response, failures, kMaxFileFailures)) fail(response, "", remote.name);
  }
  if (reports) settings_.progress(remote.name, remote.size_bytes, remote.size_bytes);
}

HttpResponse HubClient::follow(HttpRequest request) {
  request.stall_seconds = settings_.stall_seconds;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    request.bearer_token = same_origin(request.url, settings_.endpoint) ? settings_.token : "";
    HttpResponse response = http_.send(request);
    // The hub describes a large file in the redirect to its store, whose own ETag is another.
    if (response.redirect.empty() || (request.head_only && response.headers.contains("x-linked-size"))) return response;
    request.url = response.redirect;
  }
  return {.failure = "too many redirects"};
}

bool HubClient::pause_before_retry(const HttpResponse& response, int failures, int max_failures) const {
  if (!is_transient(response) || failures >= max_failures) return false;
  const auto asked_seconds = static_cast<double>(leading_count(response.header("retry-after")).value_or(0));
  const double seconds =
      std::min(std::max(asked_seconds, settings_.retry_seconds * (1 << (failures - 1))), kMaxPauseSeconds);
  if (seconds >= 1 && settings_.notify) {
    settings_.notify(
        fmt::format("{}: {}; trying again in {}", repository_, cause_of(response), format_duration(seconds)));
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

void HubClient::fail(const HttpResponse& response, std::string_view revision, std::string_view file) const {
  // A model's name may have been meant as a folder.
  const std::string_view no_folder = noun_ == "model" ? "there is no such folder, and " : "";
  const std::string cause = cause_of(response);
  if (response.is_untrusted) {
    fail_run("{}: cannot trust {} ({}). Set SSL_CERT_FILE to your network's certificate bundle.", repository_,
             settings_.endpoint, cause);
  }
  if (is_transient(response) && file.empty()) {
    fail_run("{}: {}{} cannot be reached ({}). Check the network and HTTPS_PROXY, or give a local folder.", repository_,
             no_folder, settings_.endpoint, cause);
  }
  if (is_transient(response)) {
    fail_run("{}: downloading {} failed ({}). Run the same command again to go on from there.", repository_, file,
             cause);
  }
  const std::string code = response.header("x-error-code");
  const std::string_view token_advice =
      settings_.token.empty() ? "set HF_TOKEN, or run 'hf auth login'" : "check that your token (HF_TOKEN) may read it";
  if (code == "GatedRepo")
    fail_input("{}: this {} is gated. Ask for access at {}, then {}.", repository_, noun_, page_, token_advice);
  if (code == "RevisionNotFound") {
    fail_input("{}: it has no revision '{}'. Its branches and commits are at {}.", repository_, revision, page_);
  }
  if (!file.empty())
    fail_input("{}: the hub refused {} ({}). If it is gated or private, {}.", repository_, file, cause, token_advice);
  // The hub does not tell a private model from one that does not exist.
  fail_input("{}: {}{} has no such {}{} ({}). Check the spelling; if it is private, {}.", repository_, no_folder,
             settings_.endpoint, noun_, revision == "main" ? "" : fmt::format(" with revision '{}'", revision), cause,
             token_advice);
}

}  // namespace redco
