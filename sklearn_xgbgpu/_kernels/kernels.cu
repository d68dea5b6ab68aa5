// The GPU's kernels. cpu.py and forest.py have their twins, and state the shapes. cuda.py launches
// them. Matrices are C-ordered, and a block has THREADS threads.
//
// Float atomics add in the order of arrival, which would make two fits differ. So whatever several
// blocks add to is in fixed point, and floats are added only in an order that the data decides.

constexpr int WARP = 32, WARPS = THREADS / WARP;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

__device__ inline size_t thread_index() { return (size_t)blockIdx.x * THREADS + threadIdx.x; }

// ---- Sums and maxima

// What 1 is in fixed point, for sums that stay under `bound`. A power of two, so counts are exact.
__device__ inline double fixed_one(double bound) { return ldexp(1.0, 60 - ilogb(bound + 1e-100)); }

__device__ inline void add_fixed(long long* sum, long long term) {
    if (term) atomicAdd((unsigned long long*)sum, (unsigned long long)term);
}

// Every lane gets the same bits.
__device__ inline float warp_sum(float x) {
    for (int apart = WARP / 2; apart; apart /= 2) x += __shfl_xor_sync(WHOLE_WARP, x, apart);
    return x;
}

// The largest margin. A tie goes to the lower class.
struct Top {
    float margin = -3.402823466e38f;
    int code = 0;

    __device__ void offer(float other, int other_code) {
        if (other > margin || (other == margin && other_code < code)) {
            margin = other;
            code = other_code;
        }
    }

    __device__ void merge_warp() {
        for (int apart = WARP / 2; apart; apart /= 2) {
            const float other = __shfl_xor_sync(WHOLE_WARP, margin, apart);
            offer(other, __shfl_xor_sync(WHOLE_WARP, code, apart));
        }
    }
};

// A thread for each sum.
extern "C" __global__ void from_fixed(
    const long long* fixed, const double* bound, int n_sums, double* sums
) {
    const size_t i = thread_index();
    if (i < n_sums) sums[i] = fixed[i] / fixed_one(*bound);
}

// A thread for each row.
extern "C" __global__ void sum_by_index(
    const long long* index, const float* values, int n_rows, const double* bound, long long* sums
) {
    const size_t row = thread_index();
    if (row < n_rows) add_fixed(sums + index[row], __double2ll_rn(values[row] * fixed_one(*bound)));
}

// ---- Trees

// The right child follows the left. A leaf has the feature -1, and its number in `left`.
struct alignas(16) Node {
    int feature;
    float threshold;
    int left, missing;
};

__device__ inline int find_leaf(const int* __restrict__ nodes, int root, const float* row) {
    Node node = ((const Node*)nodes)[root];
    while (node.feature >= 0) {
        const float value = row[node.feature];
        const int next = value != value ? node.missing : node.left + (value >= node.threshold);
        node = ((const Node*)nodes)[next];
    }
    return node.left;
}

// A thread for each row.
extern "C" __global__ void walk(
    const float* features, int n_rows, int n_features, const int* nodes, int* leaves
) {
    const size_t row = thread_index();
    if (row < n_rows) leaves[row] = find_leaf(nodes, 0, features + row * n_features);
}

// A block for each WARP classes. Its warps share out the nodes of one level at a time.
// `by_level` lists the nodes, and level i ends at level_ends[i + 1]. `ratios` and `node_positive`
// are scratch, nodes x classes.
extern "C" __global__ void smoothed_ratios(
    const double* negative, const double* positive, int n_classes, const int* left_children,
    const int* leaf_of_node, const int* by_level, const int* level_ends, int n_levels, float pull,
    float* ratios, float* node_positive, float* leaf_ratios
) {
    const int k = blockIdx.x * WARP + threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const auto at = [=](int node) { return (size_t)node * n_classes + k; };

    for (int level = n_levels - 1; level >= 0; --level) {
        const int end = k < n_classes ? level_ends[level + 1] : 0;
        for (int i = level_ends[level] + warp; i < end; i += WARPS) {
            const int node = by_level[i], left = left_children[node];
            if (left < 0) {
                ratios[at(node)] = negative[at(leaf_of_node[node])];
                node_positive[at(node)] = positive[at(leaf_of_node[node])];
            } else {
                ratios[at(node)] = ratios[at(left)] + ratios[at(left + 1)];
                node_positive[at(node)] = node_positive[at(left)] + node_positive[at(left + 1)];
            }
        }
        __syncthreads();
    }
    for (int level = 0; level < n_levels; ++level) {
        const int end = k < n_classes ? level_ends[level + 1] : 0;
        for (int i = level_ends[level] + warp; i < end; i += WARPS) {
            const int node = by_level[i], left = left_children[node];
            const float own =
                level ? ratios[at(node)] : (ratios[at(0)] + pull) / (node_positive[at(0)] + pull);
            if (left < 0) {
                leaf_ratios[at(leaf_of_node[node])] = own;
                continue;
            }
            for (int child = left; child < left + 2; ++child) {
                const float of_negative = ratios[at(child)], of_positive = node_positive[at(child)];
                const float ratio = own * (of_negative + pull) / (of_positive * own + pull);
                ratios[at(child)] = fmaxf(ratio, PROBABILITY_FLOOR);
            }
        }
        __syncthreads();
    }
}

// ---- Training

// The bits of `packed`, in cpu.py.
__device__ inline unsigned short pack(float value) {
    return (__float_as_uint(value) + (1u << 13) - (32u << 23)) >> 14;
}

__device__ inline float unpack(unsigned bits) { return __uint_as_float((bits << 14) + (32u << 23)); }

struct alignas(16) TileRow {
    int row, label;
    // In fixed point: the positive gradient for each unit of exp_margins, and the negative one.
    float of_positive, of_negative;
};

// A block for each TILE_ROWS rows of `order`, which lists the rows leaf by leaf.
//
// A row's gradients are known only once it is normalised, so a tile is visited twice. First a warp
// updates each row. Then a thread sums each class over the tile, which is still in the cache, and
// adds it to `sums` (2 x leaves x classes) once a leaf. Asked for no more than four blocks on a
// multiprocessor, the compiler spends the registers that keep a visit's loads in flight together.
extern "C" __global__ void __launch_bounds__(THREADS, 4) update_and_sum(
    unsigned short* __restrict__ exp_margins, int n_rows, int n_classes,
    const long long* __restrict__ order, const int* __restrict__ previous_leaves,
    const int* __restrict__ leaves, const int* __restrict__ labels,
    const float* __restrict__ weights,
    float* __restrict__ normalisers, float* __restrict__ residuals, float* __restrict__ sketch,
    const float* __restrict__ factors, const float* __restrict__ projection, int n_leaves,
    const double* __restrict__ bound, long long* __restrict__ sums
) {
    constexpr int IN_FLIGHT = 8;
    __shared__ TileRow tile[TILE_ROWS];
    __shared__ int previous_leaf_of[TILE_ROWS], leaf_of[TILE_ROWS];
    __shared__ float scale_of[TILE_ROWS], weight_of[TILE_ROWS];
    const int lane = threadIdx.x % WARP, first_row = blockIdx.x * TILE_ROWS;
    const int n_tiled = min(TILE_ROWS, n_rows - first_row);

    if (const int i = threadIdx.x; i < n_tiled) {
        const int row = order[first_row + i];
        tile[i].row = row;
        tile[i].label = labels[row];
        previous_leaf_of[i] = previous_leaves[row];
        leaf_of[i] = leaves[row];
        scale_of[i] = __uint_as_float(__float_as_uint(normalisers[row]) & 0xffu << 23);
        weight_of[i] = weights[row] * fixed_one(*bound);
    }
    __syncthreads();

    for (int i = threadIdx.x / WARP; i < n_tiled; i += WARPS) {
        const int row = tile[i].row, label = tile[i].label;
        unsigned short* own = exp_margins + (size_t)row * n_classes;
        const float* factor = factors + (size_t)previous_leaf_of[i] * n_classes;
        const float old_scale = scale_of[i];
        // The row's own class stays apart, where it cannot drown a small residual.
        float own_class = 0, other_classes = 0, projected = 0;
        for (int first = lane; first < n_classes; first += IN_FLIGHT * WARP) {
            float updated[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) {
                // A load under a condition would wait for those before it.
                const int k = first + j * WARP < n_classes ? first + j * WARP : first;
                updated[j] = unpack(own[k]) * old_scale * factor[k];
            }
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) {
                if (const int k = first + j * WARP; k < n_classes) {
                    own[k] = pack(fmaxf(updated[j], PROBABILITY_FLOOR));
                    const float value = unpack(own[k]);
                    const float other = k == label ? 0.f : value;
                    own_class += value - other;
                    other_classes += other;
                    projected += other * projection[k];
                }
            }
        }
        own_class = warp_sum(own_class);
        other_classes = warp_sum(other_classes);
        projected = warp_sum(projected);
        if (lane == 0) {
            const float scale = normalisers[row] = 1 / (own_class + other_classes);
            residuals[row] = other_classes * scale;
            sketch[row] = (projected - other_classes * projection[label]) * scale;
            tile[i].of_positive = weight_of[i] * scale;
            tile[i].of_negative = weight_of[i] * (other_classes * scale);
        }
    }
    __syncthreads();

    for (int start = 0, end = 0; start < n_tiled; start = end) {
        while (end < n_tiled && leaf_of[end] == leaf_of[start]) ++end;
        long long* negative = sums + (size_t)leaf_of[start] * n_classes;
        long long* positive = negative + (size_t)n_leaves * n_classes;
        for (int k = threadIdx.x; k < n_classes; k += THREADS) {
            float of_negative = 0, of_positive = 0;
#pragma unroll 1
            for (int first = start; first < end; first += IN_FLIGHT) {
                float values[IN_FLIGHT];
#pragma unroll
                for (int j = 0; j < IN_FLIGHT; ++j) {
                    const size_t row = tile[min(first + j, end - 1)].row;
                    values[j] = unpack(exp_margins[row * n_classes + k]);
                }
#pragma unroll
                for (int j = 0; j < IN_FLIGHT; ++j) {
                    const TileRow own = first + j < end ? tile[first + j] : TileRow{};
                    of_negative += k == own.label ? own.of_negative : 0.f;
                    of_positive += (k == own.label ? 0.f : own.of_positive) * values[j];
                }
            }
            add_fixed(negative + k, __float2ll_rn(of_negative));
            add_fixed(positive + k, __float2ll_rn(of_positive));
        }
    }
}

// ---- Scoring

// A warp for each row.
extern "C" __global__ void add_leaf_values(
    float* __restrict__ margins, int n_rows, int n_classes, const int* __restrict__ leaves,
    const float* __restrict__ values
) {
    const size_t row = thread_index() / WARP;
    if (row >= n_rows) return;
    const float* value = values + (size_t)leaves[row] * n_classes;
#pragma unroll 4
    for (int k = threadIdx.x % WARP; k < n_classes; k += WARP) {
        margins[row * n_classes + k] += value[k];
    }
}

// A warp for each row. `sums` is 3 x offsets x classes: hits, predictions and log loss. The loss
// counts in units of LARGEST_LOSS, so that the rows' weight bounds all three.
extern "C" __global__ void count(
    const float* __restrict__ margins, int n_rows, int n_classes, const int* __restrict__ labels,
    const float* __restrict__ weights, const float* __restrict__ offsets,
    const int* __restrict__ has_loss, int n_offsets, const double* __restrict__ bound, long long* __restrict__ sums
) {
    const size_t row = thread_index() / WARP;
    if (row >= n_rows) return;
    const float* margin = margins + row * n_classes;
    const int lane = threadIdx.x % WARP, label = labels[row], apart = n_offsets * n_classes;
    const float weight = weights[row] * fixed_one(*bound);

    for (int step = 0; step < n_offsets; ++step) {
        const float* offset = offsets + step * n_classes;
        Top top;
#pragma unroll 4
        for (int k = lane; k < n_classes; k += WARP) top.offer(margin[k] + offset[k], k);
        top.merge_warp();
        float total = 0;
#pragma unroll 4
        for (int k = lane; k < n_classes && has_loss[step]; k += WARP) {
            total += __expf(margin[k] + offset[k] - top.margin);
        }
        total = warp_sum(total);
        if (lane) continue;

        long long* hits = sums + step * n_classes;
        if (top.code == label) add_fixed(hits + label, __float2ll_rn(weight));
        add_fixed(hits + apart + top.code, __float2ll_rn(weight));
        if (has_loss[step] && label < n_classes) {
            const float loss = logf(total) + (top.margin - (margin[label] + offset[label]));
            const float share = fminf(loss / LARGEST_LOSS, 1.f);
            add_fixed(hits + 2 * apart + label, __float2ll_rn(weight * share));
        }
    }
}

// ---- Prediction

// A warp for each row. Each lane walks another tree, and then all add those trees' leaves, in the
// trees' order. Margins stay in registers unless `probabilities` (rows x classes) is given.
extern "C" __global__ void predict(
    const float* __restrict__ features, int n_rows, int n_features, const int* __restrict__ nodes,
    const int* __restrict__ roots, int n_trees, const float* __restrict__ values,
    const float* __restrict__ intercept, const float* __restrict__ starts, int n_classes,
    int* __restrict__ codes, float* __restrict__ probabilities
) {
    constexpr int A_LANE = 16;
    const size_t row = thread_index() / WARP;
    if (row >= n_rows) return;
    const int lane = threadIdx.x % WARP;
    float* own = probabilities ? probabilities + row * n_classes : nullptr;
    const float* start = starts ? starts + row * n_classes : intercept;
    Top top;

    for (int first_class = 0; first_class < n_classes; first_class += A_LANE * WARP) {
        const int first = first_class + lane;
        float margins[A_LANE];
#pragma unroll
        for (int j = 0; j < A_LANE; ++j) {
            margins[j] = first + j * WARP < n_classes ? start[first + j * WARP] : 0.f;
        }
        for (int first_tree = 0; first_tree < n_trees; first_tree += WARP) {
            const int n_walked = min(WARP, n_trees - first_tree);
            int leaf = 0;
            if (lane < n_walked) {
                leaf = find_leaf(nodes, roots[first_tree + lane], features + row * n_features);
            }
            for (int tree = 0; tree < n_walked; ++tree) {
                const size_t of_tree = __shfl_sync(WHOLE_WARP, leaf, tree);
                const float* value = values + of_tree * n_classes;
#pragma unroll
                for (int j = 0; j < A_LANE; ++j) {
                    if (first + j * WARP < n_classes) margins[j] += value[first + j * WARP];
                }
            }
        }
#pragma unroll
        for (int j = 0; j < A_LANE; ++j) {
            if (const int k = first + j * WARP; k < n_classes) {
                top.offer(margins[j], k);
                if (own) own[k] = margins[j];
            }
        }
    }
    top.merge_warp();
    if (lane == 0) codes[row] = top.code;
    if (!own) return;

    float total = 0;
    for (int k = lane; k < n_classes; k += WARP) total += own[k] = expf(own[k] - top.margin);
    total = warp_sum(total);
    for (int k = lane; k < n_classes; k += WARP) own[k] /= total;
}
