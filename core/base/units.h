// Sizes and times: their arithmetic, and how they are written for people.
#pragma once

#include <cstdint>
#include <string>

namespace redco {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

std::string format_bytes(int64_t bytes);      // 41.2 GiB
std::string format_count(int64_t count);      // 81,912,576
std::string format_duration(double seconds);  // 35 ms, 1.9 s, 4m 05s, 3h 20m, 6d 02h

}  // namespace redco
