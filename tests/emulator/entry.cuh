/* What every language's header is built on. That header defines EMULATED_WARP first. */
#pragma once

#include "emulator.h"

namespace emulator {

template <class T> T from_lane(T value, int lane) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator_shuffle(bits, lane);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class A, class B> int dot_of_bytes(unsigned a, unsigned b, int sum) {
    for (int at = 0; at < 32; at += 8) sum += (A)(a >> at) * (B)(b >> at);
    return sum;
}

template <class T> struct Given {
    static T at(void *place) { return *(T *)place; }
};

/* Metal's references are to buffers. */
template <class T> struct Given<T &> {
    static T &at(void *place) { return **(T **)place; }
};

/* compile.py exports Entry<kernel>::described for each kernel. */
template <auto kernel> struct Entry;
template <class... T, void (*kernel)(T...)> struct Entry<kernel> {
    template <int... I> struct Numbers {
        static void run(void **parameters) { kernel(Given<T>::at(parameters[I])...); }
    };
    static constexpr size_t sizes[] = {sizeof(T)..., 0};
    static constexpr EmulatedKernel described = {Numbers<__integer_pack(int(sizeof...(T)))...>::run, EMULATED_WARP,
                                                 sizeof...(T), sizes};
};

} // namespace emulator
