// One HTTP request at a time over libcurl, on connections that stay open.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace redco {

struct HttpResponse {
  std::string url;  // that answered
  int64_t status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name; repeated ones are joined by commas
  std::string redirect;                        // an absolute URL, if the status is a redirection
  std::string failure;                         // why no whole answer came, if none did
  bool is_untrusted = false;                   // the failure is about certificates, so trying again is useless

  std::string header(const std::string& name) const;  // empty if absent
  bool succeeded() const { return failure.empty() && status / 100 == 2; }
};

struct HttpRequest {
  std::string url;
  bool head_only = false;
  std::string bearer_token;
  std::string user, password;  // in the place of that
  std::string json;            // unless it is empty, this is posted
  int64_t first_byte = 0;
  double total_seconds = 0;  // 0 is no limit
  double stall_seconds = 0;
  std::function<bool()> is_given_up;  // may be empty; it is asked at least once in a second
  // Gets the body of a 2xx answer, piece by piece. It may throw.
  std::function<void(const HttpResponse& response, std::string_view bytes)> receive;
};

// Honours the usual variables for proxies and certificates. It follows no redirect: the caller decides who sees a
// token.
class HttpClient {
 public:
  HttpResponse send(const HttpRequest& request);

 private:
  struct Close {
    void operator()(void* handle) const;
  };

  std::unique_ptr<void, Close> handle_;  // made on first use
};

// Whether both URLs have the same scheme, host and port.
bool same_origin(const std::string& first_url, const std::string& second_url);

// Percent-encodes one segment of a path.
std::string escape_segment(std::string_view text);
std::string unescape_segment(std::string_view text);

// The whole number that a header's value starts with, if it is not negative.
std::optional<int64_t> leading_count(std::string_view text);

// The absolute URL that the Link header gives for the next page; empty on the last.
std::string next_page(const HttpResponse& response);

}  // namespace redco
