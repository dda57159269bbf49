// How long OpenMP's threads wait for each other before they sleep.
#pragma once

namespace redco {

// By default they spin for milliseconds, which makes a step several times slower when another process holds one of
// the cores. OpenMP reads its settings as it is loaded, so this sets a shorter time and starts the program again in
// the same process. It returns if the environment has a setting already.
void limit_openmp_spinning(char** argv);

}  // namespace redco
