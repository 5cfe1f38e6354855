// Just enough of CUDA to run fold.cu as C++. A block's threads are real threads, and blocks run one after another.

#include <pthread.h>
#include <sched.h>

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __clzll __builtin_clzll

struct Dim {
    unsigned x;
};
static Dim gridDim, blockDim, blockIdx;
static thread_local Dim threadIdx;

template <class T> T atomicAdd(T* at, T amount) { return __atomic_fetch_add(at, amount, __ATOMIC_RELAXED); }

template <class T> T atomicCAS(T* at, T expected, T value) {
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

template <class T> T atomicMax(T* at, T value) {
    T seen = 0;
    while (seen < value && !__atomic_compare_exchange_n(at, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return seen;
}

static unsigned arrivals;

static void __syncthreads() {
    const unsigned everyone = (__atomic_fetch_add(&arrivals, 1, __ATOMIC_ACQ_REL) / blockDim.x + 1) * blockDim.x;
    while (__atomic_load_n(&arrivals, __ATOMIC_ACQUIRE) < everyone) sched_yield();
}

#include "../../src/window_device/fold.cu"

struct Thread {
    pthread_t handle;
    unsigned index;
    const Event* events;
    u64 count;
    Shape shape;
    u64* counters;
};

static void* run(void* argument) {
    const Thread& thread = *(Thread*)argument;
    threadIdx.x = thread.index;
    fold(thread.events, thread.count, thread.shape, thread.counters);
    return nullptr;
}

// One launch at a time.
extern "C" void launch(unsigned blocks, unsigned threads, const Event* events, u64 count, Shape shape, u64* counters) {
    gridDim.x = blocks;
    blockDim.x = threads;
    Thread* block = new Thread[threads];
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        arrivals = 0;
        for (unsigned i = 0; i < threads; i++) {
            block[i] = {{}, i, events, count, shape, counters};
            if (pthread_create(&block[i].handle, nullptr, run, &block[i]) != 0) __builtin_trap();
        }
        for (unsigned i = 0; i < threads; i++) pthread_join(block[i].handle, nullptr);
    }
    delete[] block;
}
