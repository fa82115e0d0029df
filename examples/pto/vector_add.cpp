// sum = a + b for one tile, ordered by events. It takes only pointers, so it needs no --call.
#include <pto/pto-inst.hpp>
using namespace pto;

using Matrix = GlobalTensor<float, Shape<1, 1, 1, 16, 64>, Stride<1024, 1024, 1024, 64, 1>>;
using Block = Tile<TileType::Vec, float, 16, 64>;

__global__ AICORE void vector_add(__gm__ float* sum, __gm__ float* a, __gm__ float* b) {
    Matrix left(a), right(b), out(sum);
    Block x, y, z;
    TASSIGN(x, 0x0000);
    TASSIGN(y, 0x1000);
    TASSIGN(z, 0x2000);
    Event<Op::TLOAD, Op::TADD> loaded;
    Event<Op::TADD, Op::TSTORE_VEC> added;

    TLOAD(x, left);
    loaded = TLOAD(y, right);
    added = TADD(z, x, y, loaded);
    TSTORE(out, z, added);
}
