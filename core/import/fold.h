// Works out the steps of a trace that depend only on constants.
#pragma once

#include "core/import/tensor.h"

namespace redco::pt2 {

// Nothing if an operand is not constant, or if the result is better left as the rule that makes it, as a mask is.
std::optional<Words> fold(const Step& step, const Tensors& operands);

// Shrinks a literal to size 1 along each axis on which it repeats. Returns whether there was one.
bool drop_repeats(Step& literal);

// All the elements of a tensor that is constant.
std::optional<Words> words_in(Tensor x);

// Of a view, given its operand's sizes and elements. None of the sizes counts rows.
Words view_words(const Step& view, const Sizes& sizes, const Words& words);

double number_in(uint32_t word, bool is_integer);

}  // namespace redco::pt2
