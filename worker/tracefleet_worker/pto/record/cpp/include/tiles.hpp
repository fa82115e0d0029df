// Tiles and global tensors. They hold a pointer and a shape, and no data.
#pragma once
#include "options.hpp"

namespace ptorec {

// Fills `out` from all of the values, or from only those that the type leaves open.
template <int N, class... Values>
constexpr void fill_open(int64_t* out, const int64_t (&fixed)[N], Values... values) {
    const int64_t given[] = {static_cast<int64_t>(values)..., 0};
    constexpr int count = sizeof...(Values);
    for (int i = 0, next = 0; i < N; i++) {
        if (fixed[i] != pto::DYNAMIC) out[i] = fixed[i];
        else if (count == N) out[i] = given[i];
        else out[i] = next < count ? given[next++] : 1;
    }
}

template <class T>
concept Number = std::is_convertible_v<T, int64_t> || std::is_enum_v<T>;

template <pto::TileType Space, class T>
struct Storage {
    using DType = T;
    using TileDType = T*;
    static constexpr pto::TileType Loc = Space;

    int identity_ = identify(this);
    T* data_ = static_cast<T*>(unplaced(int(Space), identity_));

    Storage() {}
    Storage(const Storage&) = default;
    // Kernels assign a new tile to an old one to change its valid shape, and keep its address.
    Storage& operator=(const Storage& other) {
        if (!is_unplaced(other.data_) || is_unplaced(data_)) data_ = other.data_, identity_ = other.identity_;
        return *this;
    }

    T*& data() { return data_; }
    T* const& data() const { return data_; }
};

struct Dims { int64_t at[5]; };

constexpr int64_t times(int64_t a, int64_t b) { return a < 0 || b < 0 ? pto::DYNAMIC : a * b; }
constexpr int64_t over(int64_t a, int64_t b) { return a < 0 ? pto::DYNAMIC : a / b; }

constexpr Dims shape_2d(pto::Layout layout, int64_t rows, int64_t cols, int64_t c0) {
    using enum pto::Layout;
    switch (layout) {
        case NZ: return {1, over(cols, c0), over(rows, 16), 16, c0};
        case MX_A_ZZ: return {1, over(rows, 16), over(cols, 2), 16, 2};
        case MX_B_NN: return {1, over(cols, 16), over(rows, 2), 16, 2};
        case MX_A_ND: return {1, 1, rows, over(cols, 2), 2};
        case MX_A_DN: return {1, 1, over(cols, 2), rows, 2};
        case MX_B_ND: return {1, 1, over(rows, 2), cols, 2};
        case MX_B_DN: return {1, 1, cols, over(rows, 2), 2};
        default: return {1, 1, 1, rows, cols};
    }
}

// The strides of a dense matrix in a layout.
constexpr Dims strides_2d(pto::Layout layout, int64_t rows, int64_t cols, int64_t c0) {
    Dims shape = shape_2d(layout, rows, cols, c0), strides{{1, 1, 1, 1, 1}};
    for (int i = 3; i >= 0; i--) strides.at[i] = times(strides.at[i + 1], shape.at[i + 1]);
    if (layout == pto::Layout::DN) strides.at[3] = 1, strides.at[4] = rows;
    return strides;
}

template <template <int64_t...> class Five, auto make, class T, int64_t Rows, int64_t Cols, pto::Layout L>
struct Matrix {
    static constexpr int64_t c0 = 32 / sizeof(T);
    static constexpr Dims fixed = make(L, Rows, Cols, c0);
    using Base = Five<fixed.at[0], fixed.at[1], fixed.at[2], fixed.at[3], fixed.at[4]>;
    static Base of(int64_t rows, int64_t cols) {
        Dims d = make(L, rows, cols, c0);
        return Base(d.at[0], d.at[1], d.at[2], d.at[3], d.at[4]);
    }
};

}  // namespace ptorec

namespace pto {

#define PTOREC_FIVE(Name, member)                                                        \
    template <int64_t A = -1, int64_t B = -1, int64_t C = -1, int64_t D = -1, int64_t E = -1> \
    struct Name {                                                                        \
        static constexpr int64_t static##Name[5] = {A, B, C, D, E};                      \
        int64_t member[5];                                                               \
        template <ptorec::Number... V>                                                   \
        constexpr Name(V... values) { ptorec::fill_open(member, static##Name, values...); } \
    };
PTOREC_FIVE(Shape, shape)
PTOREC_FIVE(Stride, stride)

#define PTOREC_MATRIX(Name, Five, make)                                                  \
    template <class T, int64_t Rows = -1, int64_t Cols = -1, Layout L = Layout::ND>      \
    struct Name : ptorec::Matrix<Five, ptorec::make, T, Rows, Cols, L>::Base {           \
        using Matrix = ptorec::Matrix<Five, ptorec::make, T, Rows, Cols, L>;             \
        template <ptorec::Number... V> requires(sizeof...(V) != 2)                       \
        Name(V... values) : Matrix::Base(values...) {}                                   \
        Name(int64_t rows, int64_t cols) : Matrix::Base(Matrix::of(rows, cols)) {}       \
    };
PTOREC_MATRIX(TileShape2D, Shape, shape_2d)
PTOREC_MATRIX(BaseShape2D, Stride, strides_2d)

template <class T, class ShapeType, class StrideType, Layout L = Layout::ND>
struct GlobalTensor {
    using DType = T;
    using RawDType = std::remove_cv_t<T>;
    using Shape = ShapeType;
    using Stride = StrideType;
    static constexpr Layout layout = L;
    static constexpr auto& staticShape = Shape::staticShape;
    static constexpr auto& staticStride = Stride::staticStride;

    T* data_;
    Shape shape_;
    Stride stride_;

    GlobalTensor(T* data = nullptr, const Shape& shape = {}, const Stride& stride = {})
        : data_(data), shape_(shape), stride_(stride) {}
    T* data() const { return data_; }
    int64_t GetShape(int dim) const { return shape_.shape[dim]; }
    int64_t GetStride(int dim) const { return stride_.stride[dim]; }
    template <int dim> static constexpr int64_t GetShape() { return staticShape[dim]; }
    template <int dim> static constexpr int64_t GetStride() { return staticStride[dim]; }
    template <int... dim, class... V> void SetShape(V... v) { ((shape_.shape[dim] = v), ...); }
    template <int... dim, class... V> void SetStride(V... v) { ((stride_.stride[dim] = v), ...); }

    ptorec::Operand operand_() const {
        ptorec::Operand made{ptorec::Operand::TENSOR, (const void*)data_, ptorec::bits_of<T>()};
        for (int i = 0; i < 5; i++) made.fields[i] = shape_.shape[i], made.fields[5 + i] = stride_.stride[i];
        return made;
    }
};

template <TileType Space, class T, int R, int C, BLayout B = BLayout::RowMajor, int VR = R, int VC = C,
          SLayout S = SLayout::NoneBox, int Fractal = 512, auto Pad = PadValue::Null,
          CompactMode Packing = CompactMode::Null>
struct Tile : ptorec::Storage<Space, T> {
    static constexpr int Rows = R, Cols = C, Numel = R * C, ValidRow = VR, ValidCol = VC;
    static constexpr bool isRowMajor = B == BLayout::RowMajor, isBoxedLayout = S != SLayout::NoneBox;
    static constexpr int RowStride = isRowMajor ? C : 1, ColStride = isRowMajor ? 1 : R;
    static constexpr BLayout BFractal = B;
    static constexpr SLayout SFractal = S;
    static constexpr int SFractalSize = Fractal;
    static constexpr auto PadVal = Pad;
    static constexpr CompactMode Compact = Packing;

    int RowMaskInternal = VR < 0 ? R : VR, ColMaskInternal = VC < 0 ? C : VC;

    Tile() {}
    Tile(int open) { (VR < 0 ? RowMaskInternal : ColMaskInternal) = open; }
    Tile(int rows, int cols) { SetValidShape(rows, cols); }

    static constexpr int GetValidRow() requires(VR >= 0) { return VR; }
    static constexpr int GetValidCol() requires(VC >= 0) { return VC; }
    int GetValidRow() const requires(VR < 0) { return RowMaskInternal; }
    int GetValidCol() const requires(VC < 0) { return ColMaskInternal; }
    void SetValidRow(int rows) { RowMaskInternal = rows; }
    void SetValidCol(int cols) { ColMaskInternal = cols; }
    void SetValidShape(int rows, int cols) { RowMaskInternal = rows, ColMaskInternal = cols; }
    PTOREC_IGNORED(SetKAligned) PTOREC_IGNORED(SetMadTF32Mode) PTOREC_IGNORED(ResetMadMode)
    PTOREC_IGNORED(SetMadHF32Mode)

    T GetValue(int64_t index) const {
        element_("tgetval", index);
        // A float keeps the low bits only of a number that is not too large.
        return static_cast<T>(ptorec::datum(this->data_ + index, std::is_same_v<T, float> ? 3 : sizeof(T)));
    }
    void SetValue(int64_t index, T) const { element_("tsetval", index); }

    void element_(const char* name, int64_t index) const {
        ptorec::Call call{name, 0, 1};
        call.operand[0] = {ptorec::Operand::TILE, this->data_ + index, 8 * sizeof(T),
                           {1, 1, 1, 1, 1, 0, 0, this->identity_}};
        ptorec::record(call);
    }
    ptorec::Operand operand_() const {
        return {ptorec::Operand::TILE, this->data_, ptorec::bits_of<T>(),
                {R, C, RowMaskInternal, ColMaskInternal, isRowMajor, int(S), Fractal, this->identity_,
                 Packing == CompactMode::Normal,
                 std::is_integral_v<T> * ptorec::INTEGER + (VR < 0 || VC < 0) * ptorec::DYNAMIC_SHAPE +
                     int64_t(uint64_t(Pad) & 0xffffffffff) * ptorec::PAD_UNIT}};
    }
};

#define PTOREC_BOXED(Name, Space, B, S, Fractal)                                                    \
    template <class T, int R, int C, int VR = R, int VC = C>                                        \
    using Name = Tile<TileType::Space, T, R, C, BLayout::B, VR, VC, SLayout::S, Fractal>;           \
    template <class T, int R, int C, int VR = R, int VC = C>                                        \
    using Name##Compact = Tile<TileType::Space, T, R, C, BLayout::B, VR, VC, SLayout::S, Fractal,   \
                               PadValue::Null, CompactMode::Normal>;
#ifdef PTO_NPU_ARCH_A5
PTOREC_BOXED(TileLeft, Left, ColMajor, RowMajor, 512)
#else
PTOREC_BOXED(TileLeft, Left, RowMajor, RowMajor, 512)
#endif
PTOREC_BOXED(TileRight, Right, RowMajor, ColMajor, 512)
PTOREC_BOXED(TileAcc, Acc, ColMajor, RowMajor, 1024)
PTOREC_BOXED(TileLeftScale, ScaleLeft, RowMajor, RowMajor, 32)
PTOREC_BOXED(TileRightScale, ScaleRight, ColMajor, ColMajor, 32)

template <class T>
constexpr TileLayoutCustom GetTileLayoutCustom() {
    using enum TileLayoutCustom;
    if (!T::isBoxedLayout) return T::isRowMajor ? ND : DN;
    if (T::SFractal == SLayout::RowMajor) return T::isRowMajor ? ZZ : NZ;
    return T::isRowMajor ? ZN : NONE;
}

template <int... Sizes>
struct ConvTileShape {
    static constexpr int totalDimCount = sizeof...(Sizes);
    static constexpr int64_t staticShape[] = {Sizes...};
};

// Kernels give BufferSize in bytes or in elements, so the shape decides what is touched.
template <TileType Space, class T, int BufferSize, Layout L, class Sizes>
struct ConvTile : ptorec::Storage<Space, T> {
    using ShapeType = Sizes;
    static constexpr int bufferSize = BufferSize, totalDimCount = Sizes::totalDimCount;
    static constexpr Layout layout = L;
    static constexpr auto& staticShape = Sizes::staticShape;
    int64_t shape[totalDimCount];

    template <ptorec::Number... V> ConvTile(V... open) { SetDynamicShape(open...); }
    template <class... V> void SetDynamicShape(V... open) { ptorec::fill_open(shape, staticShape, open...); }
    int64_t GetShape(int dim) const { return shape[dim]; }
    PTOREC_IGNORED(SetFmapH) PTOREC_IGNORED(SetFmapW) PTOREC_IGNORED(SetFilterH) PTOREC_IGNORED(SetFilterW)
    PTOREC_IGNORED(SetStrideH) PTOREC_IGNORED(SetStrideW) PTOREC_IGNORED(SetDilationH)
    PTOREC_IGNORED(SetDilationW) PTOREC_IGNORED(SetPadList) PTOREC_IGNORED(SetPadListArray)
    PTOREC_IGNORED(SetPadValue) PTOREC_IGNORED(SetChannelSize) PTOREC_IGNORED(SetTranspose)
    PTOREC_IGNORED(SetRepeatStride) PTOREC_IGNORED(SetRepeatTime) PTOREC_IGNORED(SetRepeatMode)
    PTOREC_IGNORED(SetDstStride) PTOREC_IGNORED(SetDstMposition)

    ptorec::Operand operand_() const {
        int64_t count = 1;
        for (int64_t size : shape) count *= size;
        return {ptorec::Operand::TILE, this->data_, ptorec::bits_of<T>(),
                {1, count, 1, count, 1, int(SLayout::RowMajor), 512, this->identity_, 0, ptorec::CONV}};
    }
};

}  // namespace pto
