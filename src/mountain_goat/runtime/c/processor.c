/* Whether this processor can run the kernels. The runtime itself is compiled for the baseline. */

#if defined(__x86_64__)
#include <cpuid.h>

/* Linux lets a process use AMX only once it has asked for permission. */
static bool is_granted(const Feature *feature) {
    enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
#ifdef __linux__
    if (feature->state >> TILE_DATA & 1) return !syscall(ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA);
#endif
    return feature;
}

static bool has_feature(const Feature *feature) {
    enum { XSAVE_ENABLED = 1 << 27 };
    unsigned words[4], saved = 0;
    if (feature->state) {
        __cpuid(1, words[0], words[1], words[2], words[3]);
        if (words[2] & XSAVE_ENABLED) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    }
    unsigned subleaf = feature->word / 4, word = feature->word % 4;
#ifdef __APPLE__
    if ((saved & 6) == 6) saved |= feature->state; /* macOS enables AVX-512 on first use. */
#endif
    return __get_cpuid_count(feature->leaf, subleaf, &words[0], &words[1], &words[2], &words[3]) &&
           (words[word] >> feature->bit & 1) && (saved & feature->state) == feature->state &&
           is_granted(feature);
}
#elif defined(__APPLE__)
static bool has_feature(const Feature *feature) { return feature; /* All that LLVM would use. */ }
#else
#include <sys/auxv.h>

static bool has_feature(const Feature *feature) {
    return getauxval(feature->word ? AT_HWCAP2 : AT_HWCAP) >> feature->bit & 1;
}
#endif

static bool check_processor(const Program *program, Text *message) {
    const char *opening = "this code was built for a CPU with features that this one lacks: ";
    bool suits = true;
    for (size_t i = 0; i < program->features.count; i++) {
        const Feature *feature = &program->features.items[i];
        if (!has_feature(feature))
            suits = say(message, "$s$s", suits ? opening : ", ", feature->name);
    }
    return suits || say(message, "\nhelp: build it again with a lower --cpu, or on this machine");
}
