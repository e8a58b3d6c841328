// What every compiled program shares: the loop over its kernels, and a matrix product.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <exception>
#include <utility>

extern "C" void* PyExc_RuntimeError;
extern "C" void PyErr_SetString(void*, const char*);

namespace {

#if defined(__AVX512F__)
constexpr int LANES = 16, VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, VECTORS = 2;
#else
constexpr int LANES = 4, VECTORS = 4;
#endif
// A tile of the result fills the registers, and a panel of the right factor the first cache.
constexpr int ROWS = 6, WIDTH = LANES * VECTORS, DEPTH = 128;
constexpr auto EACH_LANE = std::make_index_sequence<LANES>();

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Places __attribute__((vector_size(4 * LANES)));

struct Matrix {
    float* data;
    int64_t row, column;  // The strides.
    float& at(int64_t i, int64_t j) const { return data[i * row + j * column]; }
    Vector& vector(int64_t i, int64_t j) const { return *(Vector*)&at(i, j); }
    Matrix from(int64_t i, int64_t j) const { return {&at(i, j), row, column}; }
};

template <int FIRST, size_t... LANE>
inline Vector interleaved(Vector a, Vector b, std::index_sequence<LANE...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (FIRST + LANE / 2 + LANE % 2 * LANES)...);
#else
    return __builtin_shuffle(a, b, Places{int(FIRST + LANE / 2 + LANE % 2 * LANES)...});
#endif
}

// Copy a square that lies column by column.
inline void transpose(Matrix source, Matrix target) {
    Vector lines[LANES], next[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) lines[i] = source.vector(0, i);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = interleaved<0>(lines[i], lines[i + LANES / 2], EACH_LANE);
            next[2 * i + 1] = interleaved<LANES / 2>(lines[i], lines[i + LANES / 2], EACH_LANE);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) lines[i] = next[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) target.vector(i, 0) = lines[i];
}

// Copy a panel row by row, with zeros up to a whole vector.
void pack(Matrix source, Matrix target, int depth, int width) {
    for (int j = 0; j < width; j += LANES) {
        const int lanes = std::min(LANES, width - j);
        int k = 0;
        if (lanes == LANES && source.column == 1)
            for (; k < depth; k++) target.vector(k, j) = source.vector(k, j);
        if (lanes == LANES && source.row == 1)
            for (; k + LANES <= depth; k += LANES) transpose(source.from(k, j), target.from(k, j));
        for (; k < depth; k++) {
            target.vector(k, j) = Vector{};
            for (int lane = 0; lane < lanes; lane++) target.at(k, j + lane) = source.at(k, j + lane);
        }
    }
}

template <int HEIGHT, int COUNT>
void tile(Matrix left, Matrix right, Matrix result, int depth, bool continues) {
    Vector sums[HEIGHT][COUNT];
#pragma GCC unroll 24
    for (int at = 0; at < HEIGHT * COUNT; at++) {
        const int i = at / COUNT, j = at % COUNT;
        sums[i][j] = continues ? ((Vector*)&result.at(i, 0))[j] : Vector{};
    }
    for (int k = 0; k < depth; k++) {
        const Vector* line = (Vector*)&right.at(k, 0);
#pragma GCC unroll 24
        for (int at = 0; at < HEIGHT * COUNT; at++)
            sums[at / COUNT][at % COUNT] += left.at(at / COUNT, k) * line[at % COUNT];
    }
#pragma GCC unroll 24
    for (int at = 0; at < HEIGHT * COUNT; at++)
        ((Vector*)&result.at(at / COUNT, 0))[at % COUNT] = sums[at / COUNT][at % COUNT];
}

template <size_t... AT>
auto tile_of(int height, int count, std::index_sequence<AT...>) {
    static constexpr decltype(&tile<1, 1>) tiles[] = {tile<AT / VECTORS + 1, AT % VECTORS + 1>...};
    return tiles[(height - 1) * VECTORS + count - 1];
}

// Each entry is summed in the order of its terms, so neither blocks nor threads change a bit of it.
void multiply(Matrix left, Matrix right, Matrix result, int64_t rows, int64_t inner, int64_t columns) {
    alignas(64) float panel[DEPTH * WIDTH], edge[ROWS * WIDTH] = {};
    for (int64_t k = 0; k < inner; k += DEPTH) {
        for (int64_t j = 0; j < columns; j += WIDTH) {
            const int depth = std::min<int64_t>(DEPTH, inner - k);
            const int width = std::min<int64_t>(WIDTH, columns - j);
            const bool is_whole = width % LANES == 0;
            Matrix part = right.from(k, j);
            // Rows that lie far apart would crowd into a few sets of the cache.
            if (!is_whole || right.column != 1 || (right.row > WIDTH && rows > ROWS)) {
                pack(part, {panel, WIDTH, 1}, depth, width);
                part = {panel, WIDTH, 1};
            }
            for (int64_t i = 0; i < rows; i += ROWS) {
                const int height = std::min<int64_t>(ROWS, rows - i);
                const auto add = tile_of(
                    height, (width + LANES - 1) / LANES, std::make_index_sequence<ROWS * VECTORS>());
                if (is_whole) {
                    add(left.from(i, k), part, result.from(i, j), depth, k > 0);
                    continue;
                }
                for (int row = 0; row < height && k > 0; row++)
                    std::memcpy(edge + row * WIDTH, &result.at(i + row, j), 4 * width);
                add(left.from(i, k), part, {edge, WIDTH, 1}, depth, k > 0);
                for (int row = 0; row < height; row++)
                    std::memcpy(&result.at(i + row, j), edge + row * WIDTH, 4 * width);
            }
        }
    }
}

// An unused weight's momentum decays to below 1e-38 and stays there, where each operation takes an
// Intel CPU a hundred times as long. While one of these lives, such results are 0.
struct NoSubnormals {
#ifdef __SSE__
    const unsigned before = __builtin_ia32_stmxcsr();
    NoSubnormals() { __builtin_ia32_ldmxcsr(before | 0x8000); }
    ~NoSubnormals() { __builtin_ia32_ldmxcsr(before); }
#endif
};

}  // namespace

struct Call {
    void (*function)(void*);
    void* arguments;
};

// Make the calls up to an empty one. A failed bounds check becomes Python's exception.
extern "C" void run(const Call* calls) {
    [[maybe_unused]] NoSubnormals flushing;
    try {
        for (; calls->function; calls++) calls->function(calls->arguments);
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
}

struct Product {
    Matrix left, right, result;
    int64_t rows, inner, columns, threads;
};

extern "C" void product(const Product* p) {
    if (p->threads == 1) return multiply(p->left, p->right, p->result, p->rows, p->inner, p->columns);
    const bool by_rows = p->rows >= p->columns;
    const int64_t size = by_rows ? p->rows : p->columns, unit = by_rows ? 1 : LANES;
    const int64_t share = ((size - 1) / (p->threads * unit) + 1) * unit;
#pragma omp parallel for num_threads(p->threads) schedule(static, 1)
    for (int64_t start = 0; start < size; start += share) {
        const int64_t i = by_rows ? start : 0, j = start - i, own = std::min(share, size - start);
        multiply(p->left.from(i, 0), p->right.from(0, j), p->result.from(i, j),
                 by_rows ? own : p->rows, p->inner, by_rows ? p->columns : own);
    }
}
