// What to tell a user who wrote a key or a word that is not ours.
#pragma once

#include <string_view>

namespace redco {

// Says what to write in place of another trainer's key, or which key was likely meant.
[[noreturn]] void refuse_key(std::string_view name, std::string_view where);

// Our spelling of a value that other tools spell differently; any other word as it is.
std::string_view usual_word(std::string_view word);

}  // namespace redco
