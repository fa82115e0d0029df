// out = exp(a x b), tile by tile. The cube core hands each product to both vector cores through
// two slots in global memory, and each vector core takes half of its rows.
#include <pto/pto-inst.hpp>
using namespace pto;

constexpr int N = 64, SLOTS = 2, READY = 0, FREE = 1;
template <class T, int Rows>
using Matrix = GlobalTensor<T, Shape<1, 1, 1, Rows, N>, Stride<1, 1, 1, N, 1>>;
using Mat = Tile<TileType::Mat, half, N, N, BLayout::ColMajor, N, N, SLayout::RowMajor>;

template <pipe_t From, pipe_t To>
AICORE void order() {
    set_flag(From, To, EVENT_ID0);
    wait_flag(From, To, EVENT_ID0);
}

__global__ AICORE void fused(__gm__ half* a, __gm__ half* b, __gm__ float* slots, __gm__ float* out, int tiles) {
    const int64_t first = get_block_idx() * tiles;
    slots += get_block_idx() * SLOTS * N * N;
#ifdef __DAV_CUBE__
    Mat a1, b1;
    TileLeft<half, N, N> left;
    TileRight<half, N, N> right;
    TileAcc<float, N, N> product;
    TASSIGN(a1, 0);
    TASSIGN(b1, 0x2000);
    TASSIGN(left, 0);
    TASSIGN(right, 0);
    TASSIGN(product, 0);
    for (int i = 0; i < tiles; i++) {
        Matrix<half, N> a_tile(a + (first + i) * N * N), b_tile(b);
        Matrix<float, N> slot(slots + i % SLOTS * N * N);
        TLOAD(a1, a_tile);
        TLOAD(b1, b_tile);
        order<PIPE_MTE2, PIPE_MTE1>();
        TMOV(left, a1);
        TMOV(right, b1);
        order<PIPE_MTE1, PIPE_M>();
        TMATMUL(product, left, right);
        order<PIPE_M, PIPE_FIX>();
        wait_flag_dev(FREE);
        TSTORE(slot, product);
        ffts_cross_core_sync(PIPE_FIX, getFFTSMsg(2, READY));
        order<PIPE_FIX, PIPE_MTE2>();
    }
    for (int i = 0; i < SLOTS; i++) wait_flag_dev(FREE);
#else
    Tile<TileType::Vec, float, N / 2, N> rows;
    TASSIGN(rows, 0);
    const int64_t half_way = get_subblockid() * N / 2 * N;
    for (int i = 0; i < SLOTS; i++) ffts_cross_core_sync(PIPE_MTE2, getFFTSMsg(2, FREE));
    for (int i = 0; i < tiles; i++) {
        Matrix<float, N / 2> slot(slots + i % SLOTS * N * N + half_way), to(out + (first + i) * N * N + half_way);
        wait_flag_dev(READY);
        TLOAD(rows, slot);
        ffts_cross_core_sync(PIPE_MTE2, getFFTSMsg(2, FREE));
        order<PIPE_MTE2, PIPE_V>();
        TEXP(rows, rows);
        order<PIPE_V, PIPE_MTE3>();
        TSTORE(to, rows);
        order<PIPE_MTE3, PIPE_MTE2>();
    }
#endif
}
