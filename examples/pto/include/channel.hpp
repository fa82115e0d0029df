// The flags from one pipe to another, one for each of two buffer slots.
#pragma once
#include <pto/pto-inst.hpp>

template <pipe_t From, pipe_t To>
struct Channel {
    AICORE static void signal(int slot) { set_flag(From, To, event_t(slot)); }
    AICORE static void await(int slot) { wait_flag(From, To, event_t(slot)); }
    AICORE static void pass(int slot) { signal(slot), await(slot); }
    AICORE static void prime() { signal(0), signal(1); }
    AICORE static void drain() { await(0), await(1); }
};
