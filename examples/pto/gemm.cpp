// c = a x b for one 64 x 64 block of c, with L1 and L0 double-buffered along K.
//   pto-sync check gemm.cpp --arch a2a3 -I include --arg k=512
#include <pto/pto-inst.hpp>

#include "channel.hpp"
using namespace pto;

constexpr int SIDE = 64, BYTES = SIDE * SIDE * sizeof(half);
template <class T>
using Block = GlobalTensor<T, Shape<1, 1, 1, SIDE, SIDE>, Stride<1, 1, 1, DYNAMIC, 1>>;
using Staged = Tile<TileType::Mat, half, SIDE, SIDE, BLayout::ColMajor, SIDE, SIDE, SLayout::RowMajor>;
using L1Free = Channel<PIPE_MTE1, PIPE_MTE2>;
using L0Free = Channel<PIPE_M, PIPE_MTE1>;

__global__ AICORE void gemm(__gm__ float* c, __gm__ half* a, __gm__ half* b, int k) {
    Staged a1[2], b1[2];
    TileLeft<half, SIDE, SIDE> a0[2];
    TileRight<half, SIDE, SIDE> b0[2];
    TileAcc<float, SIDE, SIDE> sum;
    TASSIGN(sum, 0);
    for (int slot = 0; slot < 2; slot++) {
        TASSIGN(a1[slot], slot * BYTES);
        TASSIGN(b1[slot], (2 + slot) * BYTES);
        TASSIGN(a0[slot], slot * BYTES);
        TASSIGN(b0[slot], slot * BYTES);
    }
    L1Free::prime();
    L0Free::prime();
    for (int step = 0; step < k / SIDE; step++) {
        int slot = step % 2;
        Block<half> left(a + step * SIDE, {}, {k}), right(b + step * SIDE * SIDE, {}, {SIDE});
        L1Free::await(slot);
        TLOAD(a1[slot], left);
        TLOAD(b1[slot], right);
        Channel<PIPE_MTE2, PIPE_MTE1>::pass(slot);
        L0Free::await(slot);
        TMOV(a0[slot], a1[slot]);
        TMOV(b0[slot], b1[slot]);
        L1Free::signal(slot);
        Channel<PIPE_MTE1, PIPE_M>::pass(slot);
        if (step == 0) TMATMUL(sum, a0[slot], b0[slot]);
        else TMATMUL_ACC(sum, sum, a0[slot], b0[slot]);
        L0Free::signal(slot);
    }
    L1Free::drain();
    L0Free::drain();
    Channel<PIPE_M, PIPE_FIX>::pass(0);
    Block<float> out(c, {}, {SIDE});
    TSTORE(out, sum);
}
