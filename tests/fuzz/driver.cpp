// Runs a target on seeded random inputs, where libFuzzer cannot: `target RUNS [FIRST_SEED]`.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "cases.hpp"

int main(int argc, char** argv) {
    const unsigned long runs = argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 0;
    const unsigned long first = argc > 2 ? std::strtoul(argv[2], nullptr, 10) : 0;
    if (runs == 0) {
        std::fprintf(stderr, "Usage: %s RUNS [FIRST_SEED]\n", argv[0]);
        return 2;
    }
    for (unsigned long seed = first; seed < first + runs; ++seed) {
        std::mt19937_64 random(seed);
        std::vector<uint8_t> data(24 + random() % (size_t{16} << seed % 6));
        for (uint8_t& byte : data) byte = static_cast<uint8_t>(random());
        LLVMFuzzerTestOneInput(data.data(), data.size());
    }
    std::printf("%s: %lu inputs passed, %s kernels against plain\n", argv[0], runs, tokembed::best_kernels().name);
}
