// The form of `dataset.mix`: a list of data sets, each with keys of its own.
#pragma once

#include "core/spec/keys.h"

namespace redco {

// It must follow the other keys of `dataset` in the table, since its entries inherit those.
SpecKey mix_key(std::string_view meaning);

// Those of an entry, without "dataset.".
std::vector<std::string> keys_of_mix_entry();

}  // namespace redco
