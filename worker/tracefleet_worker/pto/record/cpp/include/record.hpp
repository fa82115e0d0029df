// The record-only stand-in for <pto/pto-inst.hpp>. An op notes its operands and computes nothing.
#pragma once
#include "tiles.hpp"
// Written by build.py from the table of ops: pto::Op, ptorec::PIPE_OF and PTOREC_OPS.
#include "op_table.hpp"

namespace ptorec {
// Waits for an op's argument if that is an Event.
template <class T>
void await(T& argument) {
    if constexpr (requires { argument.ordinal_; }) argument.Wait();
}
// The library takes a scalar by value, so one that is passed from memory is loaded on S.
template <class T>
void load(T& argument) {
    if constexpr (std::is_arithmetic_v<T> || requires { argument.top; }) load_scalar((const void*)&argument, sizeof(T));
}
}  // namespace ptorec

namespace pto {

// What an op returns. Only an Event made from it sets a flag, so waiting on it orders nothing.
struct RecordEvent {
    void Wait() const {}
};

template <Op Src, Op Dst, bool AutoId = true, event_t FixedId = EVENT_ID0>
struct Event {
    static constexpr pipe_t srcPipe = ptorec::PIPE_OF[int(Src)], dstPipe = ptorec::PIPE_OF[int(Dst)];
    static constexpr bool a5_ = __CCE_AICORE__ != 220;
    static constexpr bool crosses_ = (Src == Op::TMOV_A2V && (a5_ || dstPipe == PIPE_V)) ||
        ((Src == Op::TMOV_V2M || Src == Op::TEXTRACT_V2M) && (a5_ || dstPipe == PIPE_MTE1));

    int ordinal_ = AutoId ? ptorec::next_event(srcPipe, dstPipe) : 0;
    event_t token = AutoId ? event_t(ordinal_ % EVENT_ID_MAX) : FixedId;

    Event() {}
    Event(RecordEvent) { Record(); }
    Event& operator=(RecordEvent) { return Record(); }
    Event& InitAddr(uint64_t) { return *this; }
    template <int id = 0xff> Event& Init() { return Record<id>(); }

    template <int id = 0xff>
    Event& Record() {
        if (crosses_ && a5_) set_intra_block(srcPipe, id), set_intra_block(srcPipe, id + 16);
        else if (crosses_) ffts_cross_core_sync(srcPipe, 1 | 2 << 4 | id << 8);
        else if (srcPipe != dstPipe) flag_("set");
        return *this;
    }
    template <int id = 0xff>
    Event& Wait() {
        if (crosses_ && a5_) wait_intra_block(srcPipe, id);
        else if (crosses_) wait_flag_dev(id);
        else if (srcPipe != dstPipe) flag_("wait");
        else if (__CCE_AICORE__ == 220 || srcPipe == PIPE_MTE2 || srcPipe == PIPE_MTE3) pipe_barrier(srcPipe);
        return *this;
    }
    void flag_(const char* kind) const {
        ptorec::sync(kind, srcPipe, dstPipe, token, ordinal_ >= EVENT_ID_MAX ? ptorec::WRAPPED : 0);
    }
};

template <Op op>
void TSYNC() {
    constexpr pipe_t pipe = ptorec::PIPE_OF[int(op)];
    static_assert(__CCE_AICORE__ == 220 || pipe == PIPE_MTE2 || pipe == PIPE_MTE3 || pipe == PIPE_ALL,
                  "on A5, TSYNC<Op> takes only ops of MTE2 and MTE3");
    pipe_barrier(pipe);
}
template <class... Events> void TSYNC(Events&&... events) { (events.Wait(), ...); }
template <class... Events> void WaitAllEvents(Events&... events) { TSYNC(events...); }

template <pipe_t Src, pipe_t Dst>
void PtoSetWaitFlag(event_t set = EVENT_ID0, event_t wait = EVENT_ID0) {
    set_flag(Src, Dst, set);
    wait_flag(Src, Dst, wait);
}

// sources.py passes the target's name, for findings to show.
template <class Target, class Address>
void TASSIGN(const char* name, Target& target, Address address) {
    if constexpr (requires { Target::Loc; }) {
        target.data_ = static_cast<typename Target::DType*>(ptorec::placed(int(Target::Loc), (uint64_t)address));
        target.identity_ = ptorec::identify(&target, name);
#ifdef PTOREC_REGISTERS
        if constexpr (requires { Target::Numel; })
            ptorec::note_tile(target.data_, Target::Numel * sizeof(typename Target::DType));
#endif
    } else {
        target.data_ = (typename Target::DType*)address;
    }
}
template <class Target, class Address> requires(!std::is_array_v<Target>)
void TASSIGN(Target& target, Address address) { TASSIGN("-", target, address); }
template <uint64_t Address, class Target> void TASSIGN(const char* name, Target& target) { TASSIGN(name, target, Address); }
template <uint64_t Address, class Target> void TASSIGN(Target& target) { TASSIGN("-", target, Address); }
template <class Target, class Address> void TASSIGN_IMPL(Target& target, Address address) { TASSIGN(target, address); }

template <class To, class From, class... Events>
RecordEvent TSUBVIEW(To& to, From& from, int64_t row, int64_t col, Events&... events) {
    TSYNC(events...);
    to.data_ = (typename To::DType*)(from.data_ + row * From::RowStride + col * From::ColStride);
    to.identity_ = from.identity_;
    return {};
}
template <class To, class From, class... Events>
RecordEvent TRESHAPE(To& to, From& from, Events&... events) {
    TSYNC(events...);
    to.data_ = (typename To::DType*)from.data_;
    to.identity_ = from.identity_;
    return {};
}
template <class To, class From, class... Events>
RecordEvent TGET_SCALE_ADDR(To& to, From& from, Events&... events) {
    TSYNC(events...);
    TASSIGN(to, GetScaleAddr(from.data_));
    return {};
}

}  // namespace pto

namespace ptorec {

template <class T>
constexpr int flag_of(T value) {
    if constexpr (std::is_same_v<T, pto::AtomicType> || std::is_same_v<T, pto::ScatterAtomicOp>)
        return int(value) ? ATOMIC : 0;
    else if constexpr (std::is_same_v<T, pto::STPhase> || std::is_same_v<T, pto::AccPhase>)
        return int(value) ? UNIT_FLAG : 0;
    else if constexpr (std::is_same_v<T, pto::AccToVecMode>) return int(value) ? SECOND_VECTOR << (int(value) - 1) : 0;
    else if constexpr (std::is_same_v<T, pto::Coalesce>) return value == T::Elem ? ELEMENTS : 0;
    else if constexpr (std::is_same_v<T, pto::GatherOOB>) return value == T::Zero ? ZERO : 0;
    else if constexpr (std::is_same_v<T, pto::GatherExec>) return value == T::Simt ? SIMT : 0;
    else if constexpr (std::is_same_v<T, pto::ScatterAxis>) return value == T::SCATTER_COL ? COLUMN : 0;
    else if constexpr (std::is_same_v<T, pto::MaskPattern>) return value == T::P1111 ? EVERY_ELEMENT : 0;
    else if constexpr (std::is_same_v<T, bool>) return value ? EXHAUSTED : 0;
    else return 0;
}
template <auto... V> constexpr int flags_of = (flag_of(V) | ... | 0);

template <class T>
__attribute__((no_sanitize_address)) void take(Call& call, bool windowed, T& argument) {
    if constexpr (requires { argument.operand_(); }) {
        if (call.operands < 8) call.operand[call.operands++] = argument.operand_();
    } else if constexpr (requires { argument->operand_(); }) {
        if (argument) take(call, windowed, *argument);
    } else if constexpr (std::is_same_v<T, pto::MrgSortExecutedNumList>) {
        uint16_t count = datum(nullptr, 2);
        argument = {count, count, count, count};
    } else if constexpr (std::is_same_v<std::remove_cv_t<T>, pto::AtomicType>) {
        call.flags |= flag_of(argument);
    } else if constexpr (std::is_integral_v<T>) {
        if (!windowed) return;
        if (call.integers == 2) call.integer[0] = call.integer[--call.integers];
        call.integer[call.integers++] = argument;
    }
}

template <class... A>
pto::RecordEvent op(const char* name, bool windowed, int flags, A&... arguments) {
    Call call;
    call.name = name, call.flags = flags;
    (load(arguments), ...);
    (await(arguments), ...);
    (take(call, windowed, arguments), ...);
    record(call);
    return {};
}

}  // namespace ptorec

// C++ has no parameter that takes either a type or a value, so an op has one overload for each
// order in which kernels write the two.
#define PTOREC_FORM(name, windowed, flags, ...) \
    template <__VA_ARGS__, class... A>          \
    pto::RecordEvent name(A&&... a) { return ptorec::op(#name, windowed, flags, a...); }
#define PTOREC_TYPES_THEN_VALUES(name, windowed, ...)                                             \
    PTOREC_FORM(name, windowed, (ptorec::flags_of<V, W...>), __VA_ARGS__, auto V, auto... W)      \
    PTOREC_FORM(name, windowed, (ptorec::flags_of<U, V, W...>), auto U, __VA_ARGS__, auto V, auto... W)
#define PTOREC_OP(name, windowed)                                                                 \
    PTOREC_FORM(name, windowed, ptorec::flags_of<V...>, auto... V)                                \
    PTOREC_FORM(name, windowed, 0, class, class...)                                               \
    PTOREC_FORM(name, windowed, ptorec::flags_of<V>, auto V, class, class...)                     \
    PTOREC_FORM(name, windowed, (ptorec::flags_of<U, V>), auto U, auto V, class, class...)        \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class)                                               \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class, class)                                        \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class, class, class)                                 \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class, class, class, class)                          \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class, class, class, class, class)                   \
    PTOREC_TYPES_THEN_VALUES(name, windowed, class, class, class, class, class, class)

#include "cross_core.hpp"
#ifdef PTOREC_REGISTERS
#include "registers.hpp"
#endif

PTOREC_OPS
