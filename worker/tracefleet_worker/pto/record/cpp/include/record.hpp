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
}  // namespace ptorec

namespace pto {

// What an op returns. Only an Event made from it sets a flag, so waiting on it orders nothing.
struct RecordEvent {
    void Wait() const {}
};

template <Op Src, Op Dst, bool AutoId = true, event_t FixedId = EVENT_ID0>
struct Event {
    static constexpr pipe_t srcPipe = ptorec::PIPE_OF[int(Src)], dstPipe = ptorec::PIPE_OF[int(Dst)];
    static constexpr bool crosses_ = (Src == Op::TMOV_A2V && dstPipe == PIPE_V) ||
        ((Src == Op::TMOV_V2M || Src == Op::TEXTRACT_V2M) && dstPipe == PIPE_MTE1);

    int ordinal_ = AutoId ? ptorec::next_event(srcPipe, dstPipe) : 0;
    event_t token = AutoId ? event_t(ordinal_ % EVENT_ID_MAX) : FixedId;

    Event() {}
    Event(RecordEvent) { Record(); }
    Event& operator=(RecordEvent) { return Record(); }
    Event& InitAddr(uint64_t) { return *this; }
    template <int = 0> Event& Init() { return Record(); }

    template <int = 0>
    Event& Record() {
        if (crosses_) ptorec::record({"ffts_cross_core_sync"});
        else if (srcPipe != dstPipe) flag_("set");
        return *this;
    }
    template <int = 0>
    Event& Wait() {
        if (crosses_) ptorec::record({"wait_flag_dev"});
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

template <class Target, class Address>
void TASSIGN(Target& target, Address address) {
    if constexpr (requires { Target::Loc; }) {
        target.data_ = static_cast<typename Target::DType*>(ptorec::placed(int(Target::Loc), (uint64_t)address));
        target.identity_ = ptorec::identify(&target);
    } else {
        target.data_ = (typename Target::DType*)address;
    }
}
template <uint64_t Address, class Target> void TASSIGN(Target& target) { TASSIGN(target, Address); }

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

// A queue between cores. Using one makes the verdict incomplete.
template <auto...>
struct TPipe {
    template <class... A> TPipe(A&&...) {}
    struct End {
        PTOREC_IGNORED(setTileId) PTOREC_IGNORED(setEntryOffset) PTOREC_IGNORED(setAllocateStatus)
        PTOREC_IGNORED(setRecordStatus) PTOREC_IGNORED(setWaitStatus) PTOREC_IGNORED(setFreeStatus)
        PTOREC_IGNORED(getTileId)
    } prod, cons;
    using Producer = End;
    using Consumer = End;
};
constexpr uint16_t getFFTSMsg(int mode, int id, int count = 1) { return count | mode << 4 | id << 8; }

// Transfers and signals between devices, which also make the verdict incomplete.
namespace comm {
enum class NotifyOp { AtomicAdd, Set };
enum class WaitCmp { EQ, NE, GT, GE, LT, LE };
using Signal = GlobalTensor<int32_t, Shape<1, 1, 1, 1, 1>, Stride<1, 1, 1, 1, 1>>;
#define PTOREC_REMOTE(name)                                      \
    template <auto..., class... A>                               \
    RecordEvent name(A&&... arguments) {                         \
        (ptorec::await(arguments), ...);                         \
        ptorec::record({"comm." #name});                         \
        return {};                                               \
    }
PTOREC_REMOTE(TPUT) PTOREC_REMOTE(TGET) PTOREC_REMOTE(TNOTIFY) PTOREC_REMOTE(TWAIT)
}  // namespace comm

}  // namespace pto

namespace ptorec {

template <class T>
constexpr int flag_of(T value) {
    if constexpr (std::is_same_v<T, pto::AtomicType> || std::is_same_v<T, pto::ScatterAtomicOp>)
        return int(value) ? ATOMIC : 0;
    else if constexpr (std::is_same_v<T, pto::STPhase> || std::is_same_v<T, pto::AccPhase>)
        return int(value) ? UNIT_FLAG : 0;
    else return 0;
}
template <auto... V> constexpr int flags_of = (flag_of(V) | ... | 0);

template <class T>
void take(Call& call, bool windowed, T& argument) {
    if constexpr (requires { argument.operand_(); }) {
        if (call.operands < 8) call.operand[call.operands++] = argument.operand_();
    } else if constexpr (requires { argument->operand_(); }) {
        if (argument) take(call, windowed, *argument);
    } else if constexpr (std::is_same_v<T, pto::MrgSortExecutedNumList>) {
        uint16_t count = datum(nullptr, 2);
        argument = {count, count, count, count};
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

PTOREC_OPS
