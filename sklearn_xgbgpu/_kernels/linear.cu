// The linear start's kernels. linear.py has their twins, and states the shapes and the constants.
// linear_cuda.py launches them. This file follows kernels.cu, and uses its helpers.
//
// Weights and the sums of gradients are integers, so the order of the atomics changes nothing.

constexpr float FIXED_ONE = 1 << 24;

__device__ inline unsigned long long mixed(unsigned long long bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return bits ^ (bits >> 31);
}

// A thread for each row of the batch. The seen tokens and values are rows x `longest`.
extern "C" __global__ void draw_tokens(
    const long long* edges, const int* tokens, const float* values, const int* of_rows,
    const double* hidden, int n_terms, const int* batch, int n_rows, long long key,
    int* seen_tokens, float* seen_values, int* n_seen, int longest
) {
    const size_t i = thread_index();
    if (i >= n_rows) return;
    int n = 0;
    bool is_shown = false;
    for (int term = 0; term < n_terms; ++term) {
        const unsigned long long chance = mixed((key + i) * n_terms + term);
        if (hidden[term] >= 0) is_shown = (chance >> 40) >= hidden[term] * (1 << 24);
        const int bag = of_rows[(size_t)batch[i] * n_terms + term];
        const long long first = edges[bag], size = is_shown ? edges[bag + 1] - first : 0;
        const unsigned long long bits = mixed(chance) | (size == 1);
        for (int j = 0; j < size; ++j) {
            if (bits >> j % 64 & 1) {
                seen_tokens[i * longest + n] = tokens[first + j];
                seen_values[i * longest + n++] = values[first + j] * (size == 1 ? 1 : 2);
            }
        }
    }
    n_seen[i] = n;
}

// A thread for each row of the batch and each class.
extern "C" __global__ void seen_margins(
    const int* seen_tokens, const float* seen_values, const int* n_seen, int longest,
    const int* __restrict__ weights, const float* intercept, float* margins, int n_rows,
    int n_classes
) {
    const size_t i = thread_index() / n_classes, k = thread_index() % n_classes;
    if (i >= n_rows) return;
    float sum = 0;
    for (size_t j = i * longest; j < i * longest + n_seen[i]; ++j) {
        sum += seen_values[j] * weights[(size_t)seen_tokens[j] * n_classes + k];
    }
    margins[i * n_classes + k] = intercept[k] + sum * UNIT;
}

// A warp for each row of the batch, whose margins in `cells` become its gradient. `squares` and
// `sizes` go by token: its squared gradients so far, and the sum of their sizes in this batch.
extern "C" __global__ void find_gradients(
    const int* seen_tokens, const float* seen_values, const int* n_seen, int longest,
    const int* batch, const int* labels, const float* row_weights, long long* squares,
    long long* sizes, float* cells, int n_rows, int n_classes
) {
    const size_t i = thread_index() / WARP;
    if (i >= n_rows) return;
    const int lane = threadIdx.x % WARP, label = labels[batch[i]];
    float* own = cells + i * n_classes;
    if (label % WARP == lane) own[label] -= LEAD;
    float top = -3.402823466e38f, total = 0, square = 0;
    for (int k = lane; k < n_classes; k += WARP) top = fmaxf(top, own[k]);
    for (int apart = WARP / 2; apart; apart /= 2) {
        top = fmaxf(top, __shfl_xor_sync(WHOLE_WARP, top, apart));
    }
    for (int k = lane; k < n_classes; k += WARP) total += own[k] = __expf(own[k] - top);
    total = warp_sum(total);
    for (int k = lane; k < n_classes; k += WARP) {
        const float gradient = own[k] / total - (k == label);
        own[k] = fabsf(gradient) > SMALLEST_GRADIENT ? gradient * row_weights[batch[i]] : 0;
        square += own[k] * own[k];
    }
    const float norm = sqrtf(warp_sum(square));
    for (size_t j = i * longest + lane; j < i * longest + n_seen[i]; j += WARP) {
        const float size = norm * fabsf(seen_values[j]);
        add_fixed(squares + seen_tokens[j], __float2ll_rn(size * size * FIXED_ONE));
        add_fixed(sizes + seen_tokens[j], __float2ll_rn(size * FIXED_ONE));
    }
}

// A thread for each row of the batch and each class.
extern "C" __global__ void descend(
    const int* seen_tokens, const float* seen_values, const int* n_seen, int longest,
    const long long* __restrict__ squares, const long long* __restrict__ sizes, float rate,
    int* weights, const float* gradients, int n_rows, int n_classes
) {
    const size_t i = thread_index() / n_classes, k = thread_index() % n_classes;
    const float gradient = i < n_rows ? gradients[i * n_classes + k] : 0;
    if (gradient == 0) return;
    for (size_t j = i * longest; j < i * longest + n_seen[i]; ++j) {
        const size_t token = seen_tokens[j];
        const float so_far = FIRST_SQUARES + squares[token] / FIXED_ONE;
        const float size = sizes[token] / FIXED_ONE;
        const float step = -rate / UNIT * seen_values[j] / sqrtf(so_far + DAMPING * size * size);
        atomicAdd(weights + token * n_classes + k, (int)rintf(step * gradient));
    }
}

// A warp for each row. Its lanes share out one token's weights, which are of distinct classes.
// A token with `width` of them has all classes in their order, and then zeros.
extern "C" __global__ void add_margins(
    const long long* edges, const int* tokens, const float* values, const int* of_rows,
    const long long* first_tokens, int n_terms, const short* codes, const unsigned short* classes,
    const long long* token_edges, float unit, int width, float* margins, int n_rows, int n_classes
) {
    const size_t row = thread_index() / WARP;
    if (row >= n_rows) return;
    for (int term = 0; term < n_terms; ++term) {
        const int bag = of_rows[row * n_terms + term];
        for (long long at = edges[bag]; at < edges[bag + 1]; ++at) {
            const long long* span = token_edges + first_tokens[row] + tokens[at];
            const int size = span[1] - span[0];
            for (int j = threadIdx.x % WARP; j < min(size, n_classes); j += WARP) {
                const int k = size == width ? j : classes[span[0] + j];
                margins[row * n_classes + k] += values[at] * unit * codes[span[0] + j];
            }
            __syncwarp();
        }
    }
}
