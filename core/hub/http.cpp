#include "core/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <exception>

#include "core/base/environment.h"
#include "core/base/error.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace redco {
namespace {

constexpr double kMaxConnectSeconds = 10;

struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr exception;  // rethrown later, since it must not unwind through libcurl's C
};

size_t on_header(char* data, size_t /*one*/, size_t bytes, void* context) {
  HttpResponse& response = static_cast<Transfer*>(context)->response;
  const std::string_view line(data, bytes);
  if (line.starts_with("HTTP/")) {
    // Each status line starts afresh, since a proxy's response or a 1xx may have come first.
    response = {.status = std::strtol(std::string(line.substr(line.find(' ') + 1)).c_str(), nullptr, 10)};
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string& values = response.headers[to_lower(line.substr(0, colon))];
    const std::string_view value = trimmed(line.substr(colon + 1));
    if (values != value) values += fmt::format("{}{}", values.empty() ? "" : ", ", value);
  }
  return bytes;
}

size_t on_body(char* data, size_t /*one*/, size_t bytes, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (!transfer.response.succeeded() || !transfer.request.receive) return bytes;
  try {
    transfer.request.receive(transfer.response, {data, bytes});
    return bytes;
  } catch (...) {
    transfer.exception = std::current_exception();
    return 0;
  }
}

int on_progress(void* context, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return static_cast<Transfer*>(context)->request.is_given_up() ? 1 : 0;
}

// libcurl reads the other proxy variables itself.
void apply_environment(CURL* curl, const std::string& url) {
  std::string bundle = first_variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  // A libcurl that came with this program knows only the machine that built it.
  for (const char* usual :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (bundle.empty() && is_file(usual)) bundle = usual;
  }
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  const std::string folder = first_variable({"SSL_CERT_DIR"});
  if (!folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
  if (!proxy.empty() && url.starts_with("http:")) curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
}

void apply_limits(CURL* curl, const HttpRequest& request) {
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::lround(1000 * request.total_seconds));
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS,
                   std::lround(1000 * std::min(request.stall_seconds, kMaxConnectSeconds)));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, std::lround(std::ceil(request.stall_seconds)));
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Otherwise a timeout still waits for a name look-up that hangs.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
}

using ParsedUrl = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

// An address that libcurl cannot read stays as it is, and is refused when it is used.
std::string absolute_url(const std::string& base, const std::string& address) {
  const ParsedUrl parsed(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, base.c_str(), 0) != CURLUE_OK ||
      curl_url_set(parsed.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_URL, &text, 0) != CURLUE_OK) {
    return address;
  }
  return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
}

// Empty unless the URL is HTTP or HTTPS.
std::string origin_of(const std::string& url) {
  const ParsedUrl parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  std::string origin;
  for (const CURLUPart part : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT}) {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return {};
    origin += to_lower(text) + " ";
    curl_free(text);
  }
  return origin.starts_with("http ") || origin.starts_with("https ") ? origin : "";
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

void HttpClient::Close::operator()(void* handle) const { curl_easy_cleanup(handle); }

HttpResponse HttpClient::send(const HttpRequest& request) {
  if (origin_of(request.url).empty()) return {.failure = "'" + request.url + "' is not an HTTP or HTTPS address"};
  if (!handle_) handle_.reset(curl_easy_init());
  CURL* const curl = handle_.get();
  if (curl == nullptr) fail_run("libcurl did not start");

  Transfer transfer{request};
  std::array<char, CURL_ERROR_SIZE> cause{};
  // Sizes and ranges must count the file's own bytes.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (!request.bearer_token.empty())
    curl_slist_append(headers.get(), ("Authorization: Bearer " + request.bearer_token).c_str());
  if (request.first_byte > 0)
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", request.first_byte).c_str());

  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.head_only ? 1L : 0L);
  if (!request.json.empty()) {
    curl_slist_append(headers.get(), "Content-Type: application/json");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json.c_str());
  }
  if (!request.user.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, request.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, request.password.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, request.is_given_up ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "redco");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512 * 1024L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  apply_limits(curl, request);
  apply_environment(curl, request.url);

  const CURLcode code = curl_easy_perform(curl);
  HttpResponse& response = transfer.response;
  response.url = request.url;
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (code == CURLE_OK && redirect != nullptr) response.redirect = redirect;
  if (code != CURLE_OK) response.failure = cause.front() != '\0' ? cause.data() : curl_easy_strerror(code);
  response.is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  // This drops the pointers into our frame, and keeps the connections.
  curl_easy_reset(curl);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  return std::move(response);
}

bool same_origin(const std::string& first_url, const std::string& second_url) {
  const std::string origin = origin_of(first_url);
  return !origin.empty() && origin == origin_of(second_url);
}

std::string escape_segment(std::string_view text) {
  std::string escaped;
  for (const unsigned char letter : text) {
    const bool is_plain = std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
    escaped += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return escaped;
}

std::string unescape_segment(std::string_view text) {
  int bytes = 0;
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &bytes), curl_free);
  if (plain == nullptr) fail_run("libcurl cannot decode '{}'", text);
  return {plain.get(), static_cast<size_t>(bytes)};
}

std::optional<int64_t> leading_count(std::string_view text) {
  int64_t count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc() || count < 0)
    return std::nullopt;
  return count;
}

std::string next_page(const HttpResponse& response) {
  // Each link is written <URL>; rel="next"
  const std::string links = response.header("link");
  for (size_t open = 0, close = 0;
       (open = links.find('<', close)) != std::string::npos && (close = links.find('>', open)) != std::string::npos;) {
    std::string parameters = links.substr(close, links.find('<', close) - close);
    std::erase_if(parameters, [](char letter) { return letter == ' ' || letter == '"'; });
    if (parameters.find(";rel=next") != std::string::npos) {
      return absolute_url(response.url, links.substr(open + 1, close - open - 1));
    }
  }
  return {};
}

}  // namespace redco
