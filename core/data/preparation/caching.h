// Finds the token cache of a source, and fills it once however many processes ask.
#pragma once

#include "core/data/preparation/source.h"
#include "core/data/preparation/token_cache.h"

namespace redco {

// Null unless the same files and options have filled one.
std::shared_ptr<const TokenCache> find_cache(const DataSource& source);

std::shared_ptr<const TokenCache> open_or_fill_cache(const DataSource& source, const Notify& notify);

}  // namespace redco
