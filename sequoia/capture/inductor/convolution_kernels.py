"""C++ for one convolution of an image of bytes, any layer norm and a ReLU, and for their gradient.

Each image is finished while it is in the first cache, and only its bytes that are not 0 cost
anything. The gradient works the convolution out again, which is faster than reading it back.
"""

TEMPLATE = """
#include <cstring>
#include <vector>
#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

// Images are [ROWS, C, H, W], windows K x K, and results [ROWS, H - K + 1, W - K + 1, F].
// Weights and their gradients have F columns. Their rows are [K, K, C] taps, the bias, and with a
// norm its gain and its shift.
template <long ROWS, long C, long H, long W, long K, long F, bool NORMED> struct Convolution {
    using Lanes = at::vec::Vectorized<float>;
    using Pixel = at::vec::VectorizedN<float, F / Lanes::size()>;
    static constexpr long IMAGE = C * H * W, TALL = H - K + 1, WIDE = W - K + 1;
    static constexpr long BIAS = K * K * C, GAIN = BIAS + 1, SHIFT = BIAS + 2;
    static constexpr long WEIGHTS = NORMED ? SHIFT + 1 : BIAS + 1;
    // A map is as wide as the image and has a margin, so no tap needs a check of its bounds.
    static constexpr long MARGIN = (K - 1) * (W + 1), MAP = MARGIN + H * W;

    const float scale, eps;
    std::vector<Pixel> weights, map;

    Convolution(const float* given, float scale, float eps)
        : scale(scale), eps(eps), weights(WEIGHTS), map(MAP) {
        for (long at = 0; at < WEIGHTS; at++)
            weights[at] = folded(Pixel::loadu(given + at * F), at);
    }

    static Pixel mean(const Pixel& pixel) {
        Lanes sum = pixel[0];
        for (int at = 1; at < F / Lanes::size(); at++) sum = sum + pixel[at];
        const auto add = [](Lanes& a, Lanes& b) { return a + b; };
        return Pixel(at::vec::vec_reduce_all<float>(add, sum) * (1.0f / F));
    }

    // Scaling the image and centring a pixel are linear, so they are done once, to the weights.
    Pixel folded(Pixel row, long at) const {
        if (NORMED && at <= BIAS) row = row - mean(row);
        return at < BIAS ? row / Pixel(scale) : row;
    }

    Pixel norm_factor(const Pixel& centred) const {
        float variances[Lanes::size()];
        mean(centred * centred)[0].store(variances);
        return Pixel(1 / std::sqrt(variances[0] + eps));
    }

    // Calls `use` with each byte that is not 0, for each pixel of the map and tap that it reaches.
    template <class Use> static void visit(const uint8_t* image, Use use) {
        for (long start = 0; start < IMAGE; start += 64) {
            uint64_t found = 0;
            long at = 0;
            for (; at < 64 && start + at + 8 <= IMAGE; at += 8) {
                // The top bit of each byte that is not 0, and then those 8 bits side by side.
                uint64_t bytes, low = 0x7f7f7f7f7f7f7f7f;
                std::memcpy(&bytes, image + start + at, 8);
                found |= ((((bytes & low) + low) | bytes) & ~low) * 0x0002040810204081 >> 56 << at;
            }
            for (; at < 64 && start + at < IMAGE; at++)
                found |= uint64_t(image[start + at] != 0) << at;
            for (; found; found &= found - 1) {
                const uint32_t place = start + __builtin_ctzll(found);
                const long channel = place / (H * W), pixel = MARGIN + place % (H * W);
                const Pixel value = Pixel(float(image[place]));
                for (long i = 0; i < K; i++)
                    for (long j = 0; j < K; j++)
                        use(value, pixel - i * W - j, (i * K + j) * C + channel);
            }
        }
    }

    void convolve(const uint8_t* image) {
        Pixel *sums = map.data(), *taps = weights.data();
        std::fill_n(sums, MAP, Pixel(taps[BIAS]));
        visit(image, [=](const Pixel& value, long pixel, long tap) {
            sums[pixel] = at::vec::fmadd(value, taps[tap], sums[pixel]);
        });
    }

    void forward(const uint8_t* images, float* result) {
        const Pixel gain = weights[NORMED ? GAIN : 0], shift = weights[NORMED ? SHIFT : 0];
        for (long row = 0; row < ROWS; row++, images += IMAGE) {
            convolve(images);
            for (long y = 0; y < TALL; y++)
                for (long x = 0; x < WIDE; x++, result += F) {
                    Pixel pixel = map[MARGIN + y * W + x];
                    if (NORMED) pixel = at::vec::fmadd(pixel * norm_factor(pixel), gain, shift);
                    at::vec::clamp_min(pixel, Pixel(0.0f)).store(result);
                }
        }
    }

    void backward(const uint8_t* images, const float* above, float* result) {
        const Pixel gain = weights[NORMED ? GAIN : 0], shift = weights[NORMED ? SHIFT : 0];
        const Pixel zero(0.0f);
        std::vector<Pixel> totals(SHIFT + 1, zero), below(MAP, zero);
        for (long row = 0; row < ROWS; row++, images += IMAGE) {
            convolve(images);
            Pixel of_bias = zero, of_gain = zero, of_shift = zero;
            for (long y = 0; y < TALL; y++)
                for (long x = 0; x < WIDE; x++, above += F) {
                    Pixel pixel = map[MARGIN + y * W + x], gradient = Pixel::loadu(above);
                    if (NORMED) {
                        const Pixel factor = norm_factor(pixel);
                        pixel = pixel * factor;
                        gradient = gradient & (at::vec::fmadd(pixel, gain, shift) > zero);
                        of_gain = at::vec::fmadd(gradient, pixel, of_gain);
                        of_shift = of_shift + gradient;
                        gradient = gradient * gain;
                        gradient = (gradient - pixel * mean(gradient * pixel)) * factor;
                    } else {
                        gradient = gradient & (pixel > zero);
                    }
                    of_bias = of_bias + gradient;
                    below[MARGIN + y * W + x] = gradient;
                }
            Pixel *sums = totals.data(), *gradients = below.data();
            sums[BIAS] = sums[BIAS] + of_bias;
            sums[GAIN] = sums[GAIN] + of_gain;
            sums[SHIFT] = sums[SHIFT] + of_shift;
            visit(images, [=](const Pixel& value, long pixel, long tap) {
                sums[tap] = at::vec::fmadd(value, gradients[pixel], sums[tap]);
            });
        }
        for (long at = 0; at < WEIGHTS; at++) folded(totals[at], at).store(result + at * F);
    }
};
"""

#: Each takes the images, the weights, any gradient of the result, and room for its own result.
ENTRIES = """
extern "C" void {name}_forward(void** at) {{
    Convolution<{sizes}>((const float*)at[1], {scale}, {eps})
        .forward((const uint8_t*)at[0], (float*)at[2]);
}}
extern "C" void {name}_backward(void** at) {{
    Convolution<{sizes}>((const float*)at[1], {scale}, {eps})
        .backward((const uint8_t*)at[0], (const float*)at[2], (float*)at[3]);
}}
"""
