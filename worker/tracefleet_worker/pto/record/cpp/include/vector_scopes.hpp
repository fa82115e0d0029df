// Part of runtime.cpp: gathers the loads and stores of A5's vector registers into one op on V.
#pragma once

namespace ptorec {
namespace {

// Bytes of the vector core's memory.
struct Range { const char *start, *end; };
constexpr int MAX_RANGES = 1024;
Range tiles[MAX_RANGES], vector_ranges[2][MAX_RANGES];
int tile_count, vector_counts[2];
Key vector_stack;

// On A5 the steps of one scope need no order among themselves, so eight ranges make one site.
void end_vector_scope() {
    const int counts[] = {vector_counts[0], vector_counts[1]};
    vector_counts[0] = vector_counts[1] = 0;
    for (int store = 0; store < 2; store++)
        for (int first = 0; first < counts[store]; first += 8) {
            Call call{store ? "vector_stores" : "vector_loads"};
            for (int i = first; i < counts[store] && i < first + 8; i++) {
                auto [start, end] = vector_ranges[store][i];
                call.operand[call.operands++] = {Operand::TILE, start, 8, {1, end - start, 1, end - start, 1}};
            }
            write_op(call, &vector_stack);
        }
    vector_stack.size = 0;
}

}  // namespace

void note_tile(const void* data, int64_t bytes) {
    const Range tile{static_cast<const char*>(data), static_cast<const char*>(data) + bytes};
    for (int i = 0; i < tile_count; i++)
        if (tiles[i].start == tile.start && tiles[i].end == tile.end) return;
    if (tile_count < MAX_RANGES) tiles[tile_count++] = tile;
}

void begin_vector_scope() {
    end_vector_scope();
    add_stack(vector_stack, __builtin_frame_address(0));
}

void vector_access(const void* pointer, int64_t bytes, bool store) {
    if (bytes <= 0) return;
    if (!vector_stack.size || vector_counts[store] == MAX_RANGES) begin_vector_scope();
    const char* start = static_cast<const char*>(placed(1, reinterpret_cast<uint64_t>(pointer)));
    const char *end = start + bytes, *tile_end = nullptr;
    for (int i = 0; i < tile_count && tile_count < MAX_RANGES; i++)
        if (tiles[i].start <= start && start < tiles[i].end && tiles[i].end > tile_end) tile_end = tiles[i].end;
    if (!store && tile_end && tile_end < end) end = tile_end;
    for (int i = vector_counts[store]; i--;) {
        Range& range = vector_ranges[store][i];
        if (start > range.end || end < range.start) continue;
        range = {start < range.start ? start : range.start, end > range.end ? end : range.end};
        return;
    }
    vector_ranges[store][vector_counts[store]++] = {start, end};
}

}  // namespace ptorec
