// A5's vector registers. Their loads and stores tell which bytes a scope touches; nothing is computed.
#pragma once

#define __VEC_SCOPE__ if (::ptorec::begin_vector_scope(); true)

namespace ptorec {

constexpr int64_t REGISTER_BYTES = 256;

template <class T>
struct Register {
    Register() = default;
    // A cast views the same lanes as another type.
    template <class U> explicit Register(const Register<U>&) {}
};
// How many of a register's bytes a predicate can select, from the first on.
struct Mask {
    int64_t bytes = REGISTER_BYTES;
};
struct Unaligned {};

// How a load or a store spreads its elements: the bytes of memory for a full register, where 0
// stands for one element and -1 for a number that is not known here.
template <int Bytes, int Kind = 0>
struct Spread {
    static constexpr int value = Bytes;
    constexpr operator int() const { return Bytes; }
};
template <int Kind, int Value = 0>
struct Setting {
    static constexpr int value = Value;
    constexpr operator int() const { return Value; }
};
using PostUpdate = Setting<0, 1>;
template <int Lanes> struct Pattern {};

template <class T> constexpr int spread_of = -1;
template <int Bytes, int Kind> constexpr int spread_of<Spread<Bytes, Kind>> = Bytes;
template <class... A> constexpr bool posts = (std::is_same_v<std::decay_t<A>, PostUpdate> || ...);

// The arguments after the registers: a pointer, an offset in elements, a spread, and any others.
template <class P, class Offset, class How, class... Rest>
void move(const char* name, bool store, P&& pointer, Offset offset, How, Rest&&... rest) {
    using Element = std::remove_pointer_t<std::decay_t<P>>;
    if constexpr (spread_of<How> < 0 || !std::is_integral_v<Offset>) {
        record({name});
    } else {
        int64_t selected = REGISTER_BYTES;
        ([&] { if constexpr (std::is_base_of_v<Mask, std::decay_t<Rest>>) selected = rest.bytes; }(), ...);
        if (std::is_same_v<How, Spread<512, 1>>) selected = REGISTER_BYTES;
        const int64_t bytes = How::value ? How::value * selected / REGISTER_BYTES : sizeof(Element);
        vector_access((const void*)(pointer + (posts<Rest...> ? 0 : offset)), bytes, store);
        if constexpr (posts<Rest...>) pointer += offset;
    }
}
template <class First, class... Rest>
void after_registers(const char* name, bool store, First&& first, Rest&&... rest) {
    if constexpr (std::is_pointer_v<std::decay_t<First>>) move(name, store, first, rest...);
    else after_registers(name, store, rest...);
}

// Any other intrinsic. One that takes a pointer touches bytes that cannot be told.
template <class... A>
Mask compute(const char* name, A&... arguments) {
    if constexpr ((std::is_pointer_v<std::decay_t<A>> || ...)) record({name});
    (load(arguments), ...);
    // Its first operands may be predicates that it writes.
    int outputs = !strncmp(name, "pintlv", 6) || !strncmp(name, "pdintlv", 7) ? 2 : 1;
    ([&] {
        if constexpr (std::is_base_of_v<Mask, A> && !std::is_const_v<A>) if (outputs > 0) arguments = {};
        outputs--;
    }(), ...);
    return {};
}

template <class N>
Mask first_lanes(int64_t size, N& count, bool consume) {
    const int64_t lanes = REGISTER_BYTES / size, taken = count < lanes ? count : lanes;
    if constexpr (!std::is_const_v<N>) count -= consume * taken;
    return {taken * size};
}

}  // namespace ptorec

#define PTOREC_REGISTER_OP(name)                                                                     \
    template <auto..., class... A> ptorec::Mask name(A&&... a) { return ptorec::compute(#name, a...); } \
    template <class, class..., class... A> ptorec::Mask name(A&&... a) { return ptorec::compute(#name, a...); }
#define PTOREC_PREDICATES(bits)                                                          \
    template <class N, class... A>                                                       \
    ptorec::Mask plt_b##bits(N&& count, A...) { return ptorec::first_lanes(bits / 8, count, ptorec::posts<A...>); } \
    template <int Lanes>                                                                 \
    ptorec::Mask pset_b##bits(ptorec::Pattern<Lanes>) { const int n = Lanes; return ptorec::first_lanes(bits / 8, n, false); } \
    template <int Lanes>                                                                 \
    ptorec::Mask pge_b##bits(ptorec::Pattern<Lanes> pattern) { return pset_b##bits(pattern); }
PTOREC_PREDICATES(8) PTOREC_PREDICATES(16) PTOREC_PREDICATES(32)

template <class... A> void vlds(A&&... a) { ptorec::after_registers("vlds", false, a...); }
template <class... A> void vsts(A&&... a) { ptorec::after_registers("vsts", true, a...); }
// An unaligned load is primed by vldas, and an unaligned store is finished by vstas.
template <class... A> void vldas(A&&...) {}
template <class... A> void vstas(A&&...) {}
template <class R, class U, class P, class... A>
void vldus(R&, U&, P&& pointer, int64_t step = 0, A...) {
    ptorec::vector_access((const void*)pointer, ptorec::REGISTER_BYTES, false);
    if constexpr (ptorec::posts<A...>) pointer += step;
}
template <class U, class R, class P, class... A>
void vstus(U&, int64_t count, R&, P&& pointer, A...) {
    ptorec::vector_access((const void*)pointer, count * sizeof *pointer, true);
    if constexpr (ptorec::posts<A...>) pointer += count;
}

using vector_bool = ptorec::Mask;
using vector_align = ptorec::Unaligned;
using vector_address = ptorec::Register<void>;
using vector_u8 = ptorec::Register<uint8_t>;
using vector_s8 = ptorec::Register<int8_t>;
using vector_u16 = ptorec::Register<uint16_t>;
using vector_s16 = ptorec::Register<int16_t>;
using vector_u32 = ptorec::Register<uint32_t>;
using vector_s32 = ptorec::Register<int32_t>;
using vector_u64 = ptorec::Register<uint64_t>;
using vector_s64 = ptorec::Register<int64_t>;
using vector_f16 = ptorec::Register<half>;
using vector_bf16 = ptorec::Register<bfloat16_t>;
using vector_f32 = ptorec::Register<float>;
using vector_f8e4m3 = ptorec::Register<float8_e4m3_t>;
using vector_f8e5m2 = ptorec::Register<float8_e5m2_t>;
using vector_f8e8m0 = ptorec::Register<float8_e8m0_t>;
using vector_hif8 = ptorec::Register<hifloat8_t>;
using vector_f4e2m1x2 = ptorec::Register<float4_e2m1x2_t>;
using vector_f4e1m2x2 = ptorec::Register<float4_e1m2x2_t>;

constexpr ptorec::PostUpdate POST_UPDATE;
constexpr ptorec::Spread<256> NORM, NORM_B8, NORM_B16, NORM_B32;
constexpr ptorec::Spread<0> BRC_B8, BRC_B16, BRC_B32, ONEPT_B8, ONEPT_B16, ONEPT_B32;
constexpr ptorec::Spread<128> UNPK_B8, UNPK_B16, UNPK_B32, US_B8, US_B16, PK_B16, PK_B32, PK_B64;
constexpr ptorec::Spread<64> UNPK4_B8, PK4_B32;
constexpr ptorec::Spread<32> BLK, E2B_B32;
constexpr ptorec::Spread<16> E2B_B16;
constexpr ptorec::Spread<512> DINTLV_B8, DINTLV_B16, DINTLV_B32, DS_B8, DS_B16;
// An interleaving store is taken to write both registers whole, whatever its predicate.
constexpr ptorec::Spread<512, 1> INTLV_B8, INTLV_B16, INTLV_B32;
constexpr ptorec::Pattern<256> PAT_ALL, PAT_H, PAT_Q, PAT_M3, PAT_M4;
constexpr ptorec::Pattern<0> PAT_ALLF;
#define PTOREC_LANES(n) constexpr ptorec::Pattern<n> PAT_VL##n;
PTOREC_LANES(1) PTOREC_LANES(2) PTOREC_LANES(3) PTOREC_LANES(4) PTOREC_LANES(8) PTOREC_LANES(16)
PTOREC_LANES(32) PTOREC_LANES(64) PTOREC_LANES(128)
constexpr ptorec::Setting<1> MODE_ZEROING, MODE_MERGING, MODE_STORED, MODE_NO_STORED, MODE_UNKNOWN,
    NO_POST_UPDATE, PART_EVEN, PART_ODD, PART_P0, PART_P1, PART_P2, PART_P3, POS_LOWEST, POS_HIGHEST,
    ROUND_R, ROUND_A, ROUND_F, ROUND_C, ROUND_Z, ROUND_O, ROUND_H, RS_ENABLE, RS_DISABLE, INC_ORDER,
    DEC_ORDER, LOWER, HIGHER, US, DS, PK, VV_ALL, VST_VLD, VLD_VST, VST_VST;
template <class T> void mem_bar(T) {}

namespace pto {
template <class T> using RegTensor = ptorec::Register<T>;
using MaskReg = vector_bool;
using UnalignReg = vector_align;
using AddrReg = vector_address;
template <class T, class N>
MaskReg CreatePredicate(N& count) { return ptorec::first_lanes(sizeof(T), count, true); }
}  // namespace pto
