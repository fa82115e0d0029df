// dst = exp(src), row by row, with two slots for the input and two for the output.
//   pto-sync check double_buffer.cpp --arch a2a3 --call 'exp_rows<512>(PTR, PTR, 8)'
#include <pto/pto-inst.hpp>
using namespace pto;

template <int Width>
__global__ AICORE void exp_rows(__gm__ float* dst, __gm__ float* src, int rows) {
    using Row = GlobalTensor<float, Shape<1, 1, 1, 1, Width>, Stride<1, 1, 1, Width, 1>>;
    constexpr int bytes = Width * sizeof(float);
    Tile<TileType::Vec, float, 1, Width> in[2], out[2];
    for (int slot = 0; slot < 2; slot++) {
        TASSIGN(in[slot], slot * bytes);
        TASSIGN(out[slot], (2 + slot) * bytes);
        set_flag(PIPE_V, PIPE_MTE2, event_t(slot));
        set_flag(PIPE_MTE3, PIPE_V, event_t(slot));
    }
    for (int row = 0; row < rows; row++) {
        event_t slot = event_t(row % 2);
        Row from(src + row * Width), to(dst + row * Width);
        wait_flag(PIPE_V, PIPE_MTE2, slot);
        TLOAD(in[slot], from);
        set_flag(PIPE_MTE2, PIPE_V, slot);
        wait_flag(PIPE_MTE2, PIPE_V, slot);
        wait_flag(PIPE_MTE3, PIPE_V, slot);
        TEXP(out[slot], in[slot]);
        set_flag(PIPE_V, PIPE_MTE2, slot);
        set_flag(PIPE_V, PIPE_MTE3, slot);
        wait_flag(PIPE_V, PIPE_MTE3, slot);
        TSTORE(to, out[slot]);
        set_flag(PIPE_MTE3, PIPE_V, slot);
    }
    for (int slot = 0; slot < 2; slot++) {
        wait_flag(PIPE_V, PIPE_MTE2, event_t(slot));
        wait_flag(PIPE_MTE3, PIPE_V, event_t(slot));
    }
}
