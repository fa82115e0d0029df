// Names that kernels pass to types and ops. Few of them bear on sync.
#pragma once
#include "builtins.hpp"

namespace pto {

constexpr int DYNAMIC = -1;
constexpr int BLOCK_BYTE_SIZE = 32, C0_SIZE_BYTE = 32, CUBE_BLOCK_SIZE = 512, BLOCK_LEN = 16;
constexpr int FRACTAL_NZ_ROW = 16, FRACTAL_ZZ_ROW = 16, ACC_C0_SIZE = 16;
constexpr int REPEAT_BYTE = 256, REPEAT_MAX = 255, EVENT_ID_MAX = 8;
constexpr int MX_ROW_LEN = 16, MX_COL_LEN = 2, MX_BLOCK_SIZE = 32;
constexpr int B4_C0_SIZE = 64, FIXP_BURST_UNIT_LEN = 64, REPEAT_STRIDE_MAX = 255;
constexpr uint32_t TMP_UB_SIZE = 8 << 10, TMP_UB_OFFSET = 184 << 10;

namespace TileConfig {
constexpr int alignedSize = 32, fixedRowSize = 16, fixedColSize = 16;
constexpr int fractalABSize = 512, fractalCSize = 1024, fractalMxSize = 32;
}  // namespace TileConfig

namespace GlobalTensorDim {
constexpr int DIM_0 = 0, DIM_1 = 1, DIM_2 = 2, DIM_3 = 3, DIM_4 = 4, TOTAL_DIM = 5;
}

using int4b_t = ptorec::Narrow<uint8_t, 8, 4>;
using TRandomKey = uint32_t[2];
using TRandomCounter = uint32_t[4];

// Numbered as in machine.SPACES.
enum class TileType { Vec = 1, Mat, Left, Right, Acc, Bias, Scaling, ScaleLeft, ScaleRight };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class Layout {
    ND, DN, NZ, SCALE, MX_A_ND, MX_A_DN, MX_A_ZZ, MX_B_ND, MX_B_DN, MX_B_NN, NC1HWC0, GNC1HWC0,
    NCHW, GNCHW, NHWC, NDC1HWC0, NCDHW, FRACTAL_Z, FRACTAL_Z_S16S8, FRACTAL_Z_3D, MAX
};
enum class PadValue : uint64_t { Null, Zero, Max, Min, CustomBase = 1ULL << 32 };
enum class CompactMode { Null, Normal, RowPlusOne, RowAlignedPadding };

enum class AtomicType { AtomicNone, AtomicAdd };
enum class STPhase { Unspecified, Partial = 2, Final };
enum class AccPhase { Unspecified, Unknown = 0, Partial = 2, Final };

enum class AccToVecMode { SingleModeVec0, SingleModeVec1, DualModeSplitM, DualModeSplitN };
enum class CmpMode { EQ, NE, LT, LE, GT, GE };
enum class Coalesce { Row, Elem };
enum class GatherAxis { GATHER_ROW, GATHER_COL };
enum class GatherExec { Scalar, Simt };
enum class GatherOOB { Undefined, Clamp, Wrap, Zero };
enum class HistByte { BYTE_0, BYTE_1, BYTE_2, BYTE_3 };
enum class MaskPattern { P0101 = 1, P1010, P0001, P0010, P0100, P1000, P1111 };
enum class MxQuantAlg { OcpMxFp8E4M3, NvMxFp8E4M3, OcpMxFp4E2M1, NvMxFp4E2M1, Hif4 };
enum class PrintFormat { Width8_Precision4, Width8_Precision2, Width10_Precision6 };
enum class QuantScaleAlg { OCP, NV };
enum class QuantType { MXFP8, MXFP4_E2M1, INT8_SYM, INT8_ASYM };
enum class ReluPreMode { NoRelu, NormalRelu };
enum class RoundMode { CAST_NONE, CAST_RINT, CAST_ROUND, CAST_FLOOR, CAST_CEIL, CAST_TRUNC, CAST_ODD };
enum class SaturationMode { ON, OFF };
enum class ScatterAtomicOp { None, Add, Max, Min };
enum class ScatterAxis { SCATTER_ROW, SCATTER_COL };
enum class ScatterConflict { Last, Default };
enum class ScatterOOB { Undefined, Skip, Clamp, Wrap };
enum class SetFmatrixMode { FMATRIX_A_AUTO, FMATRIX_B_AUTO, FMATRIX_A_MANUAL, FMATRIX_B_MANUAL };
enum class SyncAllMode { Hard, Soft };
enum class SyncCoreType { AIVOnly, AICOnly, Mix };
enum class TFillPadMode { Normal, InPlace, Expand };
enum class TInsertMode { SPLIT2 = 2, SPLIT4 };
enum class TileLayoutCustom { ND, DN, NZ, ZN, ZZ, NONE };
enum class VecStoreMode { ND, NZ };
enum class LayoutMode_t { NZ2NZ, NZ2ND, NZ2DN };
enum ClipReluMode_t { NOCLIP_RELU, CLIP_RELU };
enum TileSplitAxis { TILE_NO_SPLIT, TILE_UP_DOWN, TILE_LEFT_RIGHT, TILE_UP_DOWN_ODD, TILE_LEFT_RIGHT_ODD };
enum Direction { DIR_C2V = 1, DIR_V2C, DIR_BOTH, DIR_V2C_CTRL, DIR_C2V_GM, DIR_V2C_GM, DIR_BOTH_GM };

#define PTOREC_PRECISION(op) enum class op##Algorithm { DEFAULT, HIGH_PRECISION };
PTOREC_PRECISION(Div) PTOREC_PRECISION(Exp) PTOREC_PRECISION(Fmod) PTOREC_PRECISION(FmodS)
PTOREC_PRECISION(Log) PTOREC_PRECISION(Pow) PTOREC_PRECISION(Recip) PTOREC_PRECISION(Rem)
PTOREC_PRECISION(RemS) PTOREC_PRECISION(Rsqrt) PTOREC_PRECISION(Sqrt)

template <class T>
constexpr PadValue PadValueCustom(T value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, float(value));
    if constexpr (std::is_integral_v<T>) bits = value;
    if constexpr (std::is_same_v<T, bfloat16_t>) bits >>= 16;
    if constexpr (std::is_same_v<T, half>)
        bits = (bits >> 16 & 0x8000) | (bits << 1 ? ((bits >> 13) - (112 << 10)) & 0x7fff : 0);
    return PadValue{1ULL << 32 | bits};
}
constexpr PadValue PadValueCustom16(uint16_t bits) { return PadValueCustom(bits); }
constexpr bool isCustomPadValue(PadValue pad) { return uint64_t(pad) >> 32; }
constexpr uint32_t getCustomPadBits(PadValue pad) { return uint32_t(pad); }
template <auto value>
inline constexpr PadValue PadCustom = PadValueCustom(value);

template <MaskPattern mask>
constexpr int GetTimesByMask() { return mask == MaskPattern::P1111 ? 1 : mask <= MaskPattern::P1010 ? 2 : 4; }
template <class T>
uint64_t GetScaleAddr(T* data) { return uint32_t(uint64_t(data)) >> 4; }

struct MrgSortExecutedNumList {
    uint16_t mrgSortList0, mrgSortList1, mrgSortList2, mrgSortList3;
};

}  // namespace pto
