// Runs one entry and logs what it does; log.py reads the two files.
//
//   shapes   text: a line for each distinct call, and for what the run found out about the kernel
//   calls    64-bit words: the number of a shape, then its addresses and integers; -1 ends a launch
//
// The kernel is compiled with GCC's hooks on memory accesses and comparisons, which end up here.
#include "runtime.hpp"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

extern char etext;

namespace ptorec {
namespace {

// Every memory has a slot of address space, so that a pointer tells which memory it is in.
constexpr int SLOT_BITS = 36, LOCAL_SLOTS = 16, SLOTS = 128;
constexpr int64_t ORIGIN = 1LL << 33, PRIVATE = 1LL << 34, PRIVATE_STEP = 1 << 20;
constexpr int DEPTH = 24, TABLE = 1 << 18, MAX_SHAPES = TABLE / 4, MAX_TILES = 30000;

char* arena;
char* stack_top;
FILE *shapes, *calls;
int buffers, events[8][8];
int64_t limit, recorded, variant, wanted_block, seat[5];
bool read_data, asked[6];

struct Key {
    int size = 0;
    int64_t words[DEPTH + 8 * 14 + 8];
    void add(int64_t word) { words[size++] = word; }
};

struct Table {
    struct Row { Key* key; int number; } rows[TABLE];
    int count;

    int number(const Key& key, bool& added) {
        uint64_t at = 0;
        for (int i = 0; i < key.size; i++) at = (at ^ key.words[i]) * 0x9e3779b97f4a7c15 + (at >> 29);
        size_t bytes = offsetof(Key, words) + 8 * key.size;
        for (at >>= 40;; at++) {
            Row& row = rows[at % TABLE];
            added = !row.key;
            if (added) row = {static_cast<Key*>(memmove(malloc(bytes), &key, bytes)), count++};
            if (row.key->size == key.size && !memcmp(row.key->words, key.words, 8 * key.size))
                return row.number;
        }
    }
} shape_table, tile_table, comparison_table;

struct Comparison { Key* stack; uint64_t digest; } comparisons[MAX_SHAPES];

// Adds the depth of the stack and its return addresses.
void add_stack(Key& key, void* frame, int64_t pc = 0) {
    int depth = key.size;
    key.add(0);
    if (pc) key.add(pc + 1);
    for (char* floor = reinterpret_cast<char*>(&key); key.size - depth <= DEPTH;) {
        char* at = static_cast<char*>(frame);
        if ((at <= floor && !pc) || at >= stack_top || at < stack_top - (64 << 20)) break;
        // The C library's addresses differ from run to run.
        if (char* to = static_cast<char**>(frame)[1]; to < &etext) key.add(reinterpret_cast<int64_t>(to));
        frame = static_cast<void**>(frame)[0];
        floor = at;
    }
    key.words[depth] = key.size - depth - 1;
}

void print(const char* tag, const char* name, const Key& key, int from = 0) {
    fprintf(shapes, "%s %s", tag, name);
    for (int i = from; i < key.size; i++) fprintf(shapes, " %ld", key.words[i]);
    fputc('\n', shapes);
}

[[noreturn]] void stop(const char* why, void* frame, int64_t pc = 0) {
    for (int i = 0; i < comparison_table.count; i++) {
        char digest[24];
        snprintf(digest, sizeof digest, "%lx", comparisons[i].digest);
        if (comparisons[i].stack) print("compared", digest, *comparisons[i].stack);
    }
    Key key;
    add_stack(key, frame, pc);
    print("ended", why, key);
    _exit(fflush(shapes) || fflush(calls) || ferror(calls));
}

void compare(void* pc, uint64_t a, uint64_t b);

void on_signal(int number, siginfo_t* cause, void* context) {
    // A bad pointer that changes with the data came from the data.
    if (number == SIGSEGV) compare(nullptr, reinterpret_cast<uint64_t>(cause->si_addr), 0);
    const char* why = number == SIGALRM ? "time" : number == SIGFPE ? "division" : "crash";
    mcontext_t& state = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
    stop(why, reinterpret_cast<void*>(state.gregs[REG_RBP]), state.gregs[REG_RIP]);
#elif defined(__aarch64__)
    stop(why, reinterpret_cast<void*>(state.regs[29]), state.pc);
#else
    stop(why, nullptr);
#endif
}

int slot_of(const void* pointer) {
    uint64_t slot = static_cast<uint64_t>(static_cast<const char*>(pointer) - arena) >> SLOT_BITS;
    return slot < SLOTS ? slot : -1;
}

char* origin_of(int slot) { return arena + (static_cast<int64_t>(slot) << SLOT_BITS) + ORIGIN; }

void write_call(const char* name, const Key& key, int64_t* words, int count) {
    bool added;
    words[0] = shape_table.number(key, added);
    if (++recorded > limit) stop("operations", __builtin_frame_address(0));
    if (words[0] >= MAX_SHAPES) stop("shapes", __builtin_frame_address(0));
    if (added) print("shape", name, key, 1);
    fwrite_unlocked(words, 8, count, calls);
}

void note_data() {
    if (read_data) return;
    read_data = true;
    Key key;
    add_stack(key, __builtin_frame_address(0));
    print("data", "-", key);
}

// A plain load or store through a pointer into a tile or a buffer: the scalar unit's work.
void touch(const void* pointer, int64_t size, bool store, bool cached = true) {
    int slot = slot_of(pointer);
    if (slot < 0 || size <= 0) return;
    Call call{cached ? (store ? "store_scalar" : "load_scalar") : (store ? "st_dev" : "ld_dev"), 0, 1};
    if (slot < LOCAL_SLOTS) call.operand[0] = {Operand::TILE, pointer, 8, {1, size, 1, size, 1}};
    else call.operand[0] = {Operand::TENSOR, pointer, 8, {1, 1, 1, 1, size, 1, 1, 1, 1, 1}};
    record(call);
    if (store) return;
    char* bytes = const_cast<char*>(static_cast<const char*>(pointer));
    int unit = size <= 8 ? size : 4;
    for (int64_t at = 0; at < size; at += unit) {
        int64_t value = datum(bytes + at, unit);
        memmove(bytes + at, &value, size - at < unit ? size - at : unit);
    }
}

void compare(void* pc, uint64_t a, uint64_t b) {
    if (!read_data || comparison_table.count >= MAX_SHAPES) return;
    Key key;
    key.add(reinterpret_cast<int64_t>(pc));
    bool added;
    Comparison& seen = comparisons[comparison_table.number(key, added)];
    if (added) {
        key.size = 0;
        add_stack(key, __builtin_frame_address(0));
        seen.stack = new Key(key);
    }
    seen.digest = ((seen.digest ^ a) * 0x100000001b3 ^ b) * 0x9e3779b97f4a7c15 + 1;
}

uint64_t bits_of(double value) { return __builtin_bit_cast(uint64_t, value); }

void write_op(const Call& call, const Key* stack) {
    Key key;
    int64_t words[11], count = 1;
    key.add(reinterpret_cast<int64_t>(call.name));
    if (!stack) add_stack(key, __builtin_frame_address(0));
    for (int i = 0; stack && i < stack->size; i++) key.add(stack->words[i]);
    key.add(call.flags);
    key.add(call.integers);
    for (int i = 0; i < call.operands; i++) {
        const Operand& operand = call.operand[i];
        int slot = slot_of(operand.pointer);
        int64_t address = slot < 0 ? reinterpret_cast<int64_t>(operand.pointer) % ORIGIN
                                   : static_cast<const char*>(operand.pointer) - origin_of(slot);
        key.add(operand.kind);
        key.add(slot);
        key.add(address < PRIVATE);
        key.add(operand.bits);
        for (int64_t field : operand.fields) key.add(field);
        words[count++] = address;
    }
    for (int i = 0; i < call.integers; i++) words[count++] = call.integer[i];
    write_call(call.name, key, words, count);
}

}  // namespace
}  // namespace ptorec

#include "vector_scopes.hpp"

namespace ptorec {

void record(const Call& call) {
    end_vector_scope();
    write_op(call, nullptr);
}

void load_scalar(const void* pointer, int64_t size) { touch(pointer, size, false); }

void bypass_cache(const void* pointer, void* value, int64_t size, bool store) {
    touch(pointer, size, store, false);
    if (store) memmove(const_cast<void*>(pointer), value, size);
    else memmove(value, pointer, size);
}

void sync(const char* name, int pipe, int peer, int64_t id, int flags) {
    end_vector_scope();
    Key key;
    key.add(reinterpret_cast<int64_t>(name));
    add_stack(key, __builtin_frame_address(0));
    key.add(flags);
    key.add(1);
    key.add(pipe);
    key.add(peer);
    int64_t words[] = {0, id};
    write_call(name, key, words, 2);
}

int next_event(int pipe, int peer) { return events[pipe & 7][peer & 7]++; }

int identify(const void* tile, const char* name) {
    if (tile_table.count >= MAX_TILES) stop("tiles", __builtin_frame_address(0));
    Key key;
    key.add(reinterpret_cast<int64_t>(tile));
    add_stack(key, __builtin_frame_address(0));
    bool added;
    key.words[0] = 1 + tile_table.number(key, added);
    if (added && name) print("tile", name, key);
    return key.words[0];
}

void* placed(int space, uint64_t address) {
    // Kernels also pass one tile's data() as another's address.
    if (slot_of(reinterpret_cast<void*>(address)) >= 0) return reinterpret_cast<void*>(address);
    int64_t offset = address;
    return origin_of(space) + (offset < -ORIGIN ? -ORIGIN : offset > ORIGIN ? ORIGIN : offset);
}

bool is_unplaced(const void* pointer) {
    int slot = slot_of(pointer);
    return slot >= 0 && static_cast<const char*>(pointer) - origin_of(slot) >= PRIVATE;
}

void* unplaced(int space, int identity) { return origin_of(space) + PRIVATE + identity * PRIVATE_STEP; }

void* fresh(const char* name) {
    if (LOCAL_SLOTS + buffers == SLOTS) stop("buffers", __builtin_frame_address(0));
    fprintf(shapes, "buffer %s %d\n", name, LOCAL_SLOTS + buffers);
    return origin_of(LOCAL_SLOTS + buffers++);
}

// Zero; small, odd and rising, like a table of offsets; and two that between them set every bit.
int64_t datum(const void* element, int size) {
    note_data();
    uint64_t at = static_cast<const char*>(element) - (element ? arena : nullptr);
    if (variant < 2) return variant * (1 + (at / size + (at >> SLOT_BITS)) % 512 * 2);
    uint64_t mixed = (at + 1) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
    return static_cast<int64_t>(variant == 2 ? mixed : ~mixed) >> (64 - 8 * (size < 8 ? size : 8));
}

int64_t ask(Query query) {
    static const char* names[] = {"block", "blocks", "subblock", "subblocks", "core", "pair_index"};
    if (!asked[query]) fprintf(shapes, "asked %s\n", names[query]);
    asked[query] = true;
    return seat[query == PAIR_INDEX ? SUBBLOCK : query];
}

void Launch::begin(int64_t count) {
    seat[BLOCKS] = count > 0 ? count : 1;
    seat[BLOCK_INDEX] = wanted_block < seat[BLOCKS] ? wanted_block : 0;
    fprintf(shapes, "launched - %ld\n", seat[BLOCKS]);
}

void Launch::end() {
    const int64_t end = -1;
    end_vector_scope();
    if (++recorded > limit) stop("operations", __builtin_frame_address(0));
    fwrite_unlocked(&end, 8, 1, calls);
    for (auto& row : events) for (int& count : row) count = 0;
}

// Before the kernel's own globals are constructed, for they may be tiles.
__attribute__((constructor(101))) static void start(int, char** argv) {
    limit = atol(argv[2]), variant = atol(argv[4]);
    for (int query = 0; query <= ON_CUBE; query++) seat[query] = atol(argv[5 + query]);
    wanted_block = seat[BLOCK_INDEX];
    stack_top = reinterpret_cast<char*>(argv);
    shapes = fopen("shapes", "w"), calls = fopen("calls", "w");
    void* wanted = reinterpret_cast<void*>(1LL << 44);
    void* mapped = mmap(wanted, (SLOTS + 1LL) << SLOT_BITS, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!shapes || !calls || mapped == MAP_FAILED) {
        perror("cannot reserve address space or open the log");
        _exit(1);
    }
    // What the kernel prints is no part of the trace, and may be endless.
    freopen("/dev/null", "w", stdout), freopen("/dev/null", "w", stderr);
    // Aligned, so that a tile's pointer cut to 32 bits is its address.
    arena = static_cast<char*>(mapped) + (-reinterpret_cast<uint64_t>(mapped) & 0xffffffff);

    static char spare[1 << 17];
    stack_t alternate{spare, 0, sizeof spare};
    sigaltstack(&alternate, nullptr);
    struct sigaction action {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;
    const int signals[] = {SIGALRM, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
    for (int number : signals) sigaction(number, &action, nullptr);
    rlimit none{};
    setrlimit(RLIMIT_CORE, &none);
    long milliseconds = atol(argv[3]);
    itimerval timer{{}, {milliseconds / 1000, milliseconds % 1000 * 1000}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace ptorec

using namespace ptorec;

#define ACCESS_HOOKS(n)                                                 \
    void __asan_load##n##_noabort(void* at) { touch(at, n, false); }    \
    void __asan_store##n##_noabort(void* at) { touch(at, n, true); }
#define COMPARE_HOOK(name, T, bits) \
    void __sanitizer_cov_trace_##name(T a, T b) { compare(__builtin_return_address(0), bits(a), bits(b)); }
#define INTEGER_HOOKS(n, T) COMPARE_HOOK(cmp##n, T, uint64_t) COMPARE_HOOK(const_cmp##n, T, uint64_t)

extern "C" {
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __asan_loadN_noabort(void* at, size_t size) { touch(at, size, false); }
void __asan_storeN_noabort(void* at, size_t size) { touch(at, size, true); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

INTEGER_HOOKS(1, uint8_t) INTEGER_HOOKS(2, uint16_t) INTEGER_HOOKS(4, uint32_t) INTEGER_HOOKS(8, uint64_t)
COMPARE_HOOK(cmpf, float, bits_of) COMPARE_HOOK(cmpd, double, bits_of)
void __sanitizer_cov_trace_switch(uint64_t value, void*) { compare(__builtin_return_address(0), value, 0); }

// The C library keeps no frame pointers, so from inside it the kernel's line would be lost.
void __assert_fail(const char*, const char*, unsigned, const char*) { stop("crash", __builtin_frame_address(0)); }

void* __wrap_memcpy(void* to, const void* from, size_t size) {
    touch(from, size, false);
    touch(to, size, true);
    return memmove(to, from, size);
}
}

int main(int, char** argv) {
    run_entry(atoi(argv[1]));
    end_vector_scope();
    stop("returned", nullptr);
}
