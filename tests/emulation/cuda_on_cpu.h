// Enough of CUDA to run kernels.cu on one CPU thread, with a coroutine for each thread of a block.
//
// Blocks, warps and lanes run in a seeded random order, and each warp runs as far ahead as it may.
// So a missing barrier, or a result that depends on the order, shows as a wrong or changing result.

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstddef>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __expf expf
#define __float2ll_rn llrintf
#define __double2ll_rn llrint

#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))

using std::min;

struct {
    unsigned x;
} threadIdx, blockIdx;

namespace emulation {

enum Stop { SHUFFLE, BARRIER, END };

struct Thread {
    jmp_buf place;
    Stop stop;
    char stack[1 << 16];
} threads[1024];

jmp_buf scheduler;
std::function<void()> kernel;
unsigned offered[32], exchanged[32];

__attribute__((noinline)) void stop_at(Stop stop) {
    threads[threadIdx.x].stop = stop;
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void serve() {
    for (;; kernel()) stop_at(END);
}

__attribute__((noinline)) Stop resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread].place, 1);
    return threads[thread].stop;
}

// swapcontext makes a system call, so it only starts a coroutine, and _longjmp switches.
__attribute__((noinline)) void start(int thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {threads[thread].stack, 0, sizeof threads[thread].stack};
    makecontext(&context, serve, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

// False if some threads wait at a shuffle or a barrier that others never reach.
bool launch(int n_blocks, int n_threads, unsigned seed, std::function<void()> body) {
    static int n_started = 0;
    while (n_started < n_threads) start(n_started++);
    kernel = body;
    std::minstd_rand random(seed + 1);
    const auto shuffled = [&](int count) {
        std::vector<int> order(count);
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random);
        return order;
    };
    const auto lanes = shuffled(32);
    for (int block : shuffled(n_blocks)) {
        blockIdx.x = block;
        for (int n_at_barrier = -1; n_at_barrier;) {
            n_at_barrier = 0;
            for (int warp : shuffled(n_threads / 32)) {
                for (bool goes_on = true; goes_on;) {
                    int n_stopped[3] = {};
                    for (int lane : lanes) ++n_stopped[resume(32 * warp + lane)];
                    goes_on = n_stopped[SHUFFLE];
                    if (n_stopped[SHUFFLE] % 32) return n_started = 0;
                    n_at_barrier += n_stopped[BARRIER];
                    std::memcpy(exchanged, offered, sizeof offered);
                }
            }
            if (n_at_barrier % n_threads) return n_started = 0;
        }
    }
    return true;
}

}  // namespace emulation

inline void __syncthreads() { emulation::stop_at(emulation::BARRIER); }

inline void __syncwarp() { emulation::stop_at(emulation::SHUFFLE); }

template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
    static_assert(sizeof value == sizeof(unsigned));
    std::memcpy(&emulation::offered[threadIdx.x % 32], &value, sizeof value);
    emulation::stop_at(emulation::SHUFFLE);
    std::memcpy(&value, &emulation::exchanged[lane % 32], sizeof value);
    return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int apart) {
    return __shfl_sync(mask, value, threadIdx.x ^ apart);
}

// There is none for floats, so a kernel that adds them atomically does not compile.
inline void atomicAdd(unsigned long long* sum, unsigned long long term) { *sum += term; }
inline void atomicAdd(int* sum, int term) { *sum += term; }
