// What a kernel's translation unit asks of runtime.cpp.
#pragma once
#include <cstddef>
#include <cstdint>

namespace ptorec {

// One argument of an op. operands_of() in log.py reads the fields in this order.
struct Operand {
    enum : int64_t { TILE, TENSOR };
    int64_t kind;
    const void* pointer;
    int64_t bits;
    // A tile: rows, cols, valid rows, valid cols, row-major, inner layout, fractal, identity,
    // compact, traits.
    // A tensor: five sizes and five strides.
    int64_t fields[10];
};

// In the order of OPTIONS in log.py.
enum Flag {
    ATOMIC = 1, UNIT_FLAG = 2, WRAPPED = 4, ELEMENTS = 8, ZERO = 16, SIMT = 32, EXHAUSTED = 64,
    COLUMN = 128, EVERY_ELEMENT = 256, SECOND_VECTOR = 512, SPLIT_ROWS = 1024, SPLIT_COLS = 2048
};
// A tile's traits. Its pad value follows them.
enum Trait { INTEGER = 1, DYNAMIC_SHAPE = 2, CONV = 4, PAD_UNIT = 8 };

struct Call {
    const char* name;
    int flags = 0;
    int operands = 0;
    int integers = 0;
    Operand operand[8];
    int64_t integer[2];
};

void record(const Call& call);
void sync(const char* name, int pipe, int peer, int64_t id, int flags = 0);
// Counts the Events made for a pair of pipes.
int next_event(int pipe, int peer);

// Numbers a tile object by where it lives and where it got its address.
int identify(const void* tile, const char* name = nullptr);
// Notes the bytes of a tile, past whose end a vector register's spare lanes do not count.
void note_tile(const void* data, int64_t bytes);
// Loads and stores of vector registers gather until the next instruction, and become one op.
void begin_vector_scope();
void vector_access(const void* pointer, int64_t bytes, bool store);
void load_scalar(const void* pointer, int64_t size);
// A scalar access that does not go through the data cache.
void bypass_cache(const void* pointer, void* value, int64_t size, bool store);
void* placed(int space, uint64_t address);
void* unplaced(int space, int identity);
bool is_unplaced(const void* pointer);
void* fresh(const char* name);

// Tile data is never computed. Each run reads another stand-in, to see what depends on it.
int64_t datum(const void* element, int size);
enum Query { BLOCK_INDEX, BLOCKS, SUBBLOCK, SUBBLOCKS, ON_CUBE, PAIR_INDEX };
int64_t ask(Query query);

// Lives as long as the statement that launches a kernel.
struct Launch {
    template <class... Rest>
    explicit Launch(int64_t blocks, Rest...) { begin(blocks); }
    ~Launch() { end(); }
    static void begin(int64_t blocks);
    static void end();
};

struct Pointer {
    void* value;
    explicit Pointer(const char* name) : value(fresh(name)) {}
    explicit operator uint64_t() const { return reinterpret_cast<uint64_t>(value); }
    template <class T>
    operator T*() const { return static_cast<T*>(value); }
};

// Stands between a cast to a __ubuf__ pointer and its operand, which may be a bare address.
struct Local {
    void* value;
    template <class T>
    explicit Local(T address) : value(placed(1, (uint64_t)address)) {}
    template <class T>
    operator T*() const { return static_cast<T*>(value); }
};
template <class P, class T>
P local_cast(T address) { return Local(address); }

void run_entry(int number);

}  // namespace ptorec
