// What the device compiler gives a kernel without any include: keywords, types and sync.
#pragma once
#include <cassert>
#include <climits>
#include <cstdio>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "runtime.hpp"

#define __global__
#define AICORE
#define __aicore__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __biasbuf__
#define __ssbuf__
#define __simd_vf__
#define __simd_callee__
#define __no_simd_vf_fusion__
#define __in__
#define __out__
#define __tf__
#define __cce_get_tile_ptr(data) (data)
#define ASCEND_IS_AIC (::ptorec::ask(::ptorec::ON_CUBE))
#define ASCEND_IS_AIV (!ASCEND_IS_AIC)
#define GM_ADDR uint8_t*
#define PTO_INLINE inline
#define PTO_INST inline
#define PTO_INTERNAL inline
#define PTO_ASSERT(...) ((void)0)
#define PTO_STATIC_ASSERT(...) static_assert(__VA_ARGS__)
#define PTO_CEIL(value, unit) (((value) + (unit) - 1) / (unit) * (unit))
#define PTO_DIV_ROUNDUP(value, unit) (((value) + (unit) - 1) / (unit))
#define PTO_SYNCALL_AIC_KERNEL_META(...)
#define PTO_SYNCALL_AIV_KERNEL_META(...)
#define PTO_SYNCALL_MIX_AIC_KERNEL_META(...)
// sources.py puts these in place of the device's assembly; an empty one only fences the compiler.
#define PTOREC_ASM(...) ::ptorec::record({"asm"})
#define PTOREC_EMPTY_ASM(...) ((void)0)
#define KERNEL_TASK_TYPE_DEFAULT(...)

namespace ptorec {

// A narrow float has the right size and a rough value; no result is ever computed from it.
template <class Storage, int Kind, int Bits = 8 * sizeof(Storage)>
struct Narrow {
    static constexpr int bits = Bits;
    static constexpr int shift = 32 - 8 * sizeof(Storage);
    Storage top;
    Narrow() = default;
    constexpr Narrow(float value) : top(__builtin_bit_cast(uint32_t, value) >> shift) {}
    template <class S, int K, int B>
    constexpr Narrow(Narrow<S, K, B> other) : Narrow(float(other)) {}
    constexpr operator float() const { return __builtin_bit_cast(float, uint32_t(top) << shift); }
    constexpr Narrow& operator+=(float other) { return *this = *this + other; }
    constexpr Narrow& operator-=(float other) { return *this = *this - other; }
    constexpr Narrow& operator*=(float other) { return *this = *this * other; }
    constexpr Narrow& operator/=(float other) { return *this = *this / other; }
};

template <class T>
constexpr int bits_of() {
    if constexpr (requires { T::bits; }) return T::bits;
    else return 8 * sizeof(T);
}

template <Query query>
struct Builtin {
    operator int64_t() const { return ask(query); }
};

}  // namespace ptorec

using half = ptorec::Narrow<uint16_t, 0>;
using bfloat16_t = ptorec::Narrow<uint16_t, 1>;
#ifdef PTO_NPU_ARCH_A5
using float8_e4m3_t = ptorec::Narrow<uint8_t, 2>;
using float8_e5m2_t = ptorec::Narrow<uint8_t, 3>;
using float8_e8m0_t = ptorec::Narrow<uint8_t, 4>;
using hifloat8_t = ptorec::Narrow<uint8_t, 5>;
using float4_e2m1x2_t = ptorec::Narrow<uint8_t, 6, 4>;
using float4_e1m2x2_t = ptorec::Narrow<uint8_t, 7, 4>;
#endif
using float16_t = half;
using float32_t = float;
#define __fp16 half
using aclFloat16 = uint16_t;
using aclrtStream = void*;
using aclError = int;
constexpr aclError ACL_SUCCESS = 0;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };

// In the order of machine.PIPES.
enum pipe_t { PIPE_S, PIPE_MTE2, PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_V, PIPE_MTE3, PIPE_ALL };
enum event_t : int {
    EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7
};
enum cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum mem_dsb_t { DSB_ALL, DSB_DDR, DSB_UB, DSB_SEQ };
enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, REQ8, VREQ8, QF322B8_PRE, VQF322B8_PRE,
    QF322F16_PRE, VQF322F16_PRE, QF322BF16_PRE, VQF322BF16_PRE, SHIFTS322S16, VSHIFTS322S16,
    QS322BF16_PRE, VQS322BF16_PRE, QF322HIF8_PRE, QF322FP8_PRE
};

inline void set_flag(int from, int to, int64_t id) { ptorec::sync("set", from, to, id); }
inline void wait_flag(int from, int to, int64_t id) { ptorec::sync("wait", from, to, id); }
inline void pipe_barrier(int pipe) { ptorec::sync("barrier", pipe, pipe, 0); }
inline void get_buf(int pipe, int64_t id, int mode = 0) { ptorec::sync("get_buf", pipe, mode, id); }
inline void rls_buf(int pipe, int64_t id, int mode = 0) { ptorec::sync("rls_buf", pipe, mode, id); }

inline int64_t get_block_idx() { return ptorec::ask(ptorec::BLOCK_INDEX); }
inline int64_t get_block_num() { return ptorec::ask(ptorec::BLOCKS); }
inline int64_t get_subblockid() { return ptorec::ask(ptorec::SUBBLOCK); }
inline int64_t get_subblockdim() { return ptorec::ask(ptorec::SUBBLOCKS); }
// Numbers the cores of one kind. Using it does not show that the launch is mixed.
inline int64_t get_coreid() {
    return get_subblockdim() == 1 ? get_block_idx() : get_block_idx() * 2 + ptorec::ask(ptorec::PAIR_INDEX);
}
inline constexpr ptorec::Builtin<ptorec::BLOCK_INDEX> block_idx;
inline constexpr ptorec::Builtin<ptorec::BLOCKS> block_num;
inline int64_t get_sys_cnt() { return 0; }
inline int64_t get_ctrl() { return 0; }
inline uint64_t sbitset0(uint64_t word, int bit) { return word & ~(1ULL << bit); }
inline uint64_t sbitset1(uint64_t word, int bit) { return word | 1ULL << bit; }

template <class T>
T ld_dev(T* pointer, int) {
    std::remove_cv_t<T> value;
    ptorec::bypass_cache((const void*)pointer, &value, sizeof value, false);
    return value;
}
inline uint64_t ptorec_ffts_base;
template <class T, class V>
void st_dev(V given, T* pointer, int) {
    if (uint64_t(pointer) == ptorec_ffts_base) return ptorec::record({"st_dev.ffts"});
    std::remove_cv_t<T> value = given;
    ptorec::bypass_cache((const void*)pointer, &value, sizeof value, true);
}
template <class P>
void dcci(P pointer, int lines, int memory = CACHELINE_OUT) {
    if (memory == CACHELINE_UB) return;
    ptorec::Call call{"dcci", 0, lines == SINGLE_CACHE_LINE};
    call.operand[0] = {ptorec::Operand::TENSOR, (const void*)pointer, 8, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1}};
    ptorec::record(call);
}
inline void dsb(int memory) {
    if (memory == DSB_ALL || memory == DSB_DDR) ptorec::record({"dsb"});
}

namespace ptorec {
// `bursts` rows of `length` blocks of 32 bytes, with a gap of so many blocks after each.
inline Operand rows(int space, const void* pointer, int64_t bursts, int64_t length, int64_t gap) {
    if (!space) return {Operand::TENSOR, pointer, 256, {1, 1, 1, bursts, length, 1, 1, 1, length + gap, 1}};
    return {Operand::TILE, placed(space, uint64_t(pointer)), 256, {bursts, length + gap, bursts, length, 1}};
}
}  // namespace ptorec

// The spaces are numbered as in machine.SPACES. From L1, `id` names the vector core.
#define PTOREC_COPY(name, from, to)                                                                    \
    template <class D, class S, class... Rest>                                                         \
    void name(D dst, S src, int id, int64_t bursts, int64_t length, int64_t src_gap, int64_t dst_gap, \
              Rest...) {                                                                               \
        ptorec::record({#name, from == 2 && to == 1 && id ? ptorec::SECOND_VECTOR : 0, 2, 0,           \
                        {ptorec::rows(to, (const void*)dst, bursts, length, dst_gap),                  \
                         ptorec::rows(from, (const void*)src, bursts, length, src_gap)}});             \
    }
PTOREC_COPY(copy_gm_to_ubuf, 0, 1) PTOREC_COPY(copy_gm_to_cbuf, 0, 2) PTOREC_COPY(copy_ubuf_to_gm, 1, 0)
PTOREC_COPY(copy_ubuf_to_ubuf, 1, 1) PTOREC_COPY(copy_ubuf_to_cbuf, 1, 2)
PTOREC_COPY(copy_cbuf_to_gm, 2, 0) PTOREC_COPY(copy_cbuf_to_ubuf, 2, 1)

// Lengths and strides count bytes.
template <class D, class S>
void copy_ubuf_to_gm_align_v2(D dst, S src, int, int64_t bursts, int64_t length, int, int64_t dst_stride, int64_t src_stride) {
    const int64_t row = bursts > 1 && src_stride > length ? src_stride : length;
    ptorec::record({"copy_ubuf_to_gm_align_v2", 0, 2, 0,
                    {{ptorec::Operand::TENSOR, (const void*)dst, 8, {1, 1, 1, bursts, length, 1, 1, 1, dst_stride, 1}},
                     {ptorec::Operand::TILE, ptorec::placed(1, uint64_t(src)), 8, {bursts, row, bursts, length, 1}}}});
}
template <class D, class V>
void create_cbuf_matrix(D dst, int64_t config, V) {
    const auto filled = ptorec::rows(2, (const void*)dst, config & 0x7fff, config >> 16 & 0x7fff, config >> 32 & 0x7fff);
    ptorec::record({"create_cbuf_matrix", 0, 1, 0, {filled}});
}

// Sync between cores. An FFTS message holds a count, a mode and an id.
inline void ffts_cross_core_sync(int pipe, uint64_t message) {
    ptorec::sync("ffts_cross_core_sync", pipe, message & 0x3f, message >> 8 & 0xf);
}
inline void set_ffts_base_addr(uint64_t address) { ptorec_ffts_base = address; }
inline void wait_flag_dev(int pipe, int64_t id) { ptorec::sync("wait_flag_dev", pipe, 0, id); }
inline void wait_flag_dev(int64_t id) { wait_flag_dev(PIPE_S, id); }
inline void set_intra_block(int pipe, int64_t id) { ptorec::sync("set_intra_block", pipe, 0, id); }
inline void wait_intra_block(int pipe, int64_t id) { ptorec::sync("wait_intra_block", pipe, 0, id); }

// They change registers, and order no pipe.
#define PTOREC_IGNORED(name) \
    template <class... A> inline int name(A&&...) { return 0; }
PTOREC_IGNORED(set_mask_norm) PTOREC_IGNORED(set_mask_count) PTOREC_IGNORED(set_vector_mask)
PTOREC_IGNORED(set_atomic_none) PTOREC_IGNORED(set_ctrl)
PTOREC_IGNORED(set_padding) PTOREC_IGNORED(set_nd_para) PTOREC_IGNORED(set_deqscale)
PTOREC_IGNORED(preload) PTOREC_IGNORED(get_icache_prl_st)
PTOREC_IGNORED(aclrtSynchronizeStream)

// The two types differ, so that std::min wins wherever it is also in sight and fits.
template <class A, class B>
constexpr std::common_type_t<A, B> min(const A& a, const B& b) { return b < a ? b : a; }
template <class A, class B>
constexpr std::common_type_t<A, B> max(const A& a, const B& b) { return a < b ? b : a; }

namespace cce {
using ::printf;
}

namespace AscendC {
inline int64_t GetBlockIdx() { return get_coreid(); }
inline int64_t GetBlockNum() { return get_block_num(); }
inline int64_t GetSubBlockIdx() { return get_subblockid(); }
inline int64_t GetSubBlockNum() { return get_subblockdim(); }
template <int mode, pipe_t pipe>
void CrossCoreSetFlag(int id) { ffts_cross_core_sync(pipe, 1 | mode << 4 | id << 8); }
template <int mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(int id) { wait_flag_dev(__CCE_AICORE__ == 220 ? PIPE_S : pipe, id); }
template <pipe_t pipe>
void PipeBarrier() { pipe_barrier(pipe); }

#define PTOREC_TO(from, to) from##_##to = PIPE_##from * 8 + PIPE_##to,
#define PTOREC_FROM(from)                                                                     \
    PTOREC_TO(from, S) PTOREC_TO(from, MTE2) PTOREC_TO(from, MTE1) PTOREC_TO(from, M)         \
    PTOREC_TO(from, FIX) PTOREC_TO(from, V) PTOREC_TO(from, MTE3)
enum class HardEvent {
    PTOREC_FROM(S) PTOREC_FROM(MTE2) PTOREC_FROM(MTE1) PTOREC_FROM(M)
    PTOREC_FROM(FIX) PTOREC_FROM(V) PTOREC_FROM(MTE3)
};
template <HardEvent pair>
void SetFlag(int64_t id) { set_flag(int(pair) / 8, int(pair) % 8, id); }
template <HardEvent pair>
void WaitFlag(int64_t id) { wait_flag(int(pair) / 8, int(pair) % 8, id); }
}  // namespace AscendC
