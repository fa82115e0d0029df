// The library's queues and barriers between cores, and its transfers between devices.
// They work out addresses here; cross_core.py knows which signals each step sends.
#pragma once

namespace ptorec {

constexpr bool A5 = __CCE_AICORE__ != 220;
// In the order of QUEUE_STEPS in cross_core.py.
enum QueueStep { ALLOCATE, RECORD, WAIT, FREE };

inline bool on_cube() { return ask(ON_CUBE); }

inline Operand matrix(uint64_t address, int bits, int64_t rows, int64_t cols, int64_t stride) {
    return {Operand::TENSOR, (const void*)address, bits, {1, 1, 1, rows, cols, 1, 1, 1, stride, 1}};
}

// A vector core's half of a slot in global memory; all of the slot if `split` is 0.
inline Operand share(uint64_t slot, int bits, int64_t rows, int64_t cols, int split, int64_t core) {
    const int64_t odd = split > pto::TILE_LEFT_RIGHT ? core : 0;
    if (split % 2) return matrix(slot + core * (rows + odd) * cols * bits / 8, bits, rows, cols, cols);
    if (!split) return matrix(slot, bits, rows, cols, cols);
    const int64_t stride = split == pto::TILE_LEFT_RIGHT ? 2 * cols : 2 * (cols + core) - 1;
    return matrix(slot + core * (cols + odd) * bits / 8, bits, rows, cols, stride);
}

constexpr int quantized_bits(QuantMode_t mode, int bits) {
    switch (mode) {
        case F322F16: case QF322F16_PRE: case DEQF16: case VDEQF16: case F322BF16: case QF322BF16_PRE:
        case QS322BF16_PRE: case VQS322BF16_PRE: return 16;
        case QF322B8_PRE: case VQF322B8_PRE: case REQ8: case VREQ8: case QF322HIF8_PRE:
        case QF322FP8_PRE: return 8;
        default: return bits;
    }
}

template <class T> concept IsTile = requires { T::Loc; };

// The subblock that a push or a pop names, or else the core's own. Any other argument is an Event.
template <class... Rest>
int64_t subblock_of(int split, Rest&... rest) {
    int64_t given = -1;
    ([&] { if constexpr (std::is_integral_v<Rest>) given = rest; else await(rest); }(), ...);
    return !split || on_cube() ? 0 : given < 0 ? get_subblockid() : given;
}

}  // namespace ptorec

namespace pto {

constexpr uint16_t getFFTSMsg(int mode, int id, int count = 1) {
    return (count & 0xf) | (mode & 3) << 4 | (id & 0xf) << 8;
}

template <SyncCoreType cores = SyncCoreType::AIVOnly>
void SYNCALL() { ptorec::sync("SYNCALL", int(cores), ptorec::on_cube(), -1); }
template <SyncAllMode mode, SyncCoreType cores = SyncCoreType::AIVOnly, class Workspace>
void SYNCALL(Workspace&, int32_t used = 0) {
    ptorec::sync("SYNCALL", int(cores), ptorec::on_cube(), mode == SyncAllMode::Soft ? used : -1);
}

template <LayoutMode_t L = LayoutMode_t::NZ2ND, QuantMode_t Q = NoQuant, ReluPreMode R = ReluPreMode::NoRelu,
          STPhase P = STPhase::Unspecified, uint8_t S = 0, AtomicType A = AtomicType::AtomicNone,
          ClipReluMode_t = NOCLIP_RELU, bool = false>
struct FixpipeParams {
    static constexpr auto LayoutMode = L;
    static constexpr auto QuantPre = Q;
    static constexpr auto ReluMode = R;
    static constexpr auto Phase = P;
    static constexpr auto SubBlockId = S;
    static constexpr auto AtomicT = A;
};
template <QuantMode_t mode, class T>
using FixpipeConsDType_t = std::conditional_t<
    ptorec::quantized_bits(mode, 0) == 8, int8_t,
    std::conditional_t<ptorec::quantized_bits(mode, 0) != 16, T,
                       std::conditional_t<mode == F322BF16 || mode == QF322BF16_PRE || mode == QS322BF16_PRE ||
                                              mode == VQS322BF16_PRE, bfloat16_t, half>>>;

template <uint8_t Flag, uint8_t Dir, uint32_t SlotSize, uint32_t Slots, uint32_t LocalSlots = 2,
          bool NoSplit = false, bool UnitFlag = false>
struct TPipe {
    static constexpr uint32_t SyncPeriod = Slots <= 2 ? Slots : Slots / 2;
    static constexpr int direction_ = Dir & 7;
    // On A5 a tile can go straight into the other core's memory.
    static constexpr bool direct_ = ptorec::A5 && direction_ <= DIR_BOTH;
    struct RingFiFo {
        static constexpr uint32_t SLOT_SIZE = SlotSize, SLOT_NUM = Slots, LOCAL_SLOT_NUM = LocalSlots;
        void* GM_SLOT_BUFFER;
        uint32_t C2V_CONSUMER_BUF, V2C_CONSUMER_BUF;
    } fifo;

    static constexpr bool shouldWaitFree(uint32_t index) { return index >= Slots && index % SyncPeriod == 0; }
    static constexpr bool shouldNotifyFree(uint32_t index) { return (index + 1) % SyncPeriod == 0; }
    static constexpr uint32_t countPendingFreeCredits(uint32_t pushes) {
        int64_t owed = pushes / SyncPeriod;
        for (uint32_t index = 0; index < pushes; index++) owed -= shouldWaitFree(index);
        return owed > 0 ? owed : 0;
    }
    static void step_(ptorec::QueueStep step, int split) {
        ptorec::sync("TPipe", step | direction_ << 2 | !!split << 5, ptorec::on_cube(), Flag);
    }

    struct End {
        uint32_t tileIndex = 0, subTileIndex = 0;
        int entryOffset = 0;
        // The steps that TPUSH and TPOP take by themselves.
        bool credits_ = true, readiness_ = true;
        // The author takes or gives credits.
        mutable bool manual_ = false;

        void setTileId(int index, int sub) { tileIndex = index, subTileIndex = sub; }
        int getTileId() const { return tileIndex; }
        int getSubTileId() const { return subTileIndex; }
        void setEntryOffset(int offset) { entryOffset = offset; }
        void setAllocateStatus(bool on) { credits_ = on; }
        void setFreeStatus(bool on) { credits_ = on; }
        void setRecordStatus(bool on) { readiness_ = on; }
        void setWaitStatus(bool on) { readiness_ = on; }
        bool getAllocateStatus() const { return credits_; }
        bool getFreeStatus() const { return credits_; }
        bool getRecordStatus() const { return readiness_; }
        bool getWaitStatus() const { return readiness_; }
        template <TileSplitAxis split = TILE_UP_DOWN> void allocate() const { manual_ = true, step_(ptorec::ALLOCATE, split); }
        template <TileSplitAxis split = TILE_UP_DOWN> void record() const { step_(ptorec::RECORD, split); }
        template <TileSplitAxis split = TILE_UP_DOWN> void wait() const { step_(ptorec::WAIT, split); }
        template <TileSplitAxis split = TILE_UP_DOWN> void free() const { manual_ = true, step_(ptorec::FREE, split); }
    } prod, cons;
    using Producer = End;
    using Consumer = End;
    int split_ = !NoSplit;

    TPipe(void* slots, uint32_t to_vector, uint32_t to_cube) : fifo{slots, to_vector, to_cube} {
        if (!ptorec::A5 && direction_ == DIR_BOTH) (ptorec::on_cube() ? cons : prod).entryOffset = Slots * SlotSize;
    }
    ~TPipe() {
        if (ptorec::A5 && (prod.manual_ || cons.manual_ || !prod.credits_ || !cons.credits_)) {
            ptorec::record({"TPipe.manual"});
            return;
        }
        for (uint32_t owed = countPendingFreeCredits(prod.tileIndex); owed; owed--) step_(ptorec::ALLOCATE, split_);
    }

    uint64_t slot_(uint64_t base, const End& end, bool offset = true) const {
        return base + end.tileIndex % Slots * uint64_t(SlotSize) + offset * end.entryOffset;
    }
    void take_credit_(int split) {
        split_ = split;
        if (!prod.credits_ || !shouldWaitFree(prod.tileIndex)) return;
        if (ptorec::A5) ptorec::record({"TPipe.reuse"});
        step_(ptorec::ALLOCATE, split);
    }
    void give_credit_(int split) {
        if (cons.credits_ && shouldNotifyFree(cons.tileIndex - 1)) step_(ptorec::FREE, split);
    }

    template <class T>
    void push_(T& tile, int split, int64_t core, int bits, int flags) {
        take_credit_(split);
        const int64_t rows = tile.GetValidRow(), cols = tile.GetValidCol();
        const int down = split == TILE_UP_DOWN ? 2 : 1, across = split == TILE_LEFT_RIGHT ? 2 : 1;
        ptorec::Call call{"TPUSH", flags | (UnitFlag && T::Loc == TileType::Acc ? ptorec::UNIT_FLAG : 0), 2};
        call.operand[1] = tile.operand_();
        if (!direct_) {
            const int half = T::Loc == TileType::Acc ? 0 : split;
            call.operand[0] = ptorec::share(slot_(uint64_t(fifo.GM_SLOT_BUFFER), prod), bits, rows, cols, half, core);
        } else if (T::Loc == TileType::Acc) {
            call.flags |= down == 2 ? ptorec::SPLIT_ROWS : across == 2 ? ptorec::SPLIT_COLS : 0;
            call.operand[0] = {ptorec::Operand::TILE, ptorec::placed(1, slot_(fifo.C2V_CONSUMER_BUF, prod)), bits,
                               {T::Rows / down, T::Cols / across, rows / down, cols / across, 1}};
        } else {
            call.operand[0] = {ptorec::Operand::TILE, ptorec::placed(2, slot_(fifo.V2C_CONSUMER_BUF, prod)), bits,
                               {T::Rows * down, T::Cols * across, rows * down, cols * across, 0, 1, 512}};
            call.integers = 2, call.integer[0] = (down - 1) * core * rows, call.integer[1] = (across - 1) * core * cols;
        }
        ptorec::record(call);
        prod.tileIndex++;
        if (prod.readiness_) step_(ptorec::RECORD, split);
    }

    template <class T>
    void pop_(T& tile, int split, int64_t core) {
        if (cons.readiness_) step_(ptorec::WAIT, split);
        const uint64_t local = T::Loc == TileType::Vec ? fifo.C2V_CONSUMER_BUF : fifo.V2C_CONSUMER_BUF;
        const uint64_t step = ptorec::A5 ? T::Numel * sizeof(typename T::DType) : SlotSize;
        if (direct_) TASSIGN(tile, slot_(local, cons));
        else if (LocalSlots) TASSIGN(tile, local + cons.tileIndex % (LocalSlots ? LocalSlots : 1) * step);
        const ptorec::Operand slot = ptorec::share(
            slot_(uint64_t(fifo.GM_SLOT_BUFFER), cons), ptorec::bits_of<typename T::DType>(), tile.GetValidRow(),
            tile.GetValidCol(), T::Loc == TileType::Vec ? split : 0, core);
        cons.tileIndex++;
        if (direct_) return;
        ptorec::record({"TPOP", 0, 2, 0, {tile.operand_(), slot}});
        give_credit_(split);
    }

    // Points a tensor at this core's part of the next slot.
    template <class G>
    void point_(G& tensor, End& end, int split, int64_t core) {
        const int64_t rows = split == TILE_UP_DOWN ? G::staticShape[3] : 1;
        const int64_t offset = core * rows * G::staticShape[4] * sizeof(typename G::DType);
        TASSIGN(tensor, slot_(uint64_t(fifo.GM_SLOT_BUFFER), end, false) + offset);
        end.tileIndex++;
    }
};

template <class Pipe, class T, TileSplitAxis split, class... Rest>
RecordEvent TPUSH(Pipe& pipe, T& entry, Rest&&... rest) {
    const int64_t core = ptorec::subblock_of(split, rest...);
    if constexpr (ptorec::IsTile<T>) pipe.push_(entry, split, core, ptorec::bits_of<typename T::DType>(), 0);
    else Pipe::step_(ptorec::RECORD, split);
    return {};
}
template <class Pipe, class T, class Config, class... Events>
RecordEvent TPUSH(Pipe& pipe, T& tile, Events&... events) {
    TSYNC(events...);
    const int flags = ptorec::flags_of<Config::Phase, Config::AtomicT, AccToVecMode(Config::SubBlockId)>;
    pipe.push_(tile, 0, 0, ptorec::quantized_bits(Config::QuantPre, ptorec::bits_of<typename T::DType>()), flags);
    return {};
}
template <class Pipe, class T, TileSplitAxis split, class... Rest>
RecordEvent TPOP(Pipe& pipe, T& entry, Rest&&... rest) {
    const int64_t core = ptorec::subblock_of(split, rest...);
    if constexpr (ptorec::IsTile<T>) pipe.pop_(entry, split, core);
    else Pipe::step_(ptorec::WAIT, split), pipe.point_(entry, pipe.cons, split, core);
    return {};
}
template <class Pipe, class G, TileSplitAxis split, class... Events>
RecordEvent TALLOC(Pipe& pipe, G& tensor, Events&... events) {
    const int64_t core = ptorec::subblock_of(split, events...);
    pipe.take_credit_(split);
    pipe.point_(tensor, pipe.prod, split, core);
    return {};
}
template <class Pipe, TileSplitAxis split, class... Events>
RecordEvent TFREE(Pipe& pipe, Events&... events) {
    TSYNC(events...);
    if (ptorec::A5) pipe.give_credit_(split);
    return {};
}
template <class Pipe, class G, TileSplitAxis split, class... Events>
RecordEvent TFREE(Pipe& pipe, G&, Events&... events) {
    TSYNC(events...);
    pipe.give_credit_(split);
    return {};
}

namespace comm {
enum class NotifyOp { AtomicAdd, Set };
enum class WaitCmp { EQ, NE, GT, GE, LT, LE };
using Signal = GlobalTensor<int32_t, Shape<1, 1, 1, 1, 1>, Stride<1, 1, 1, 1, 1>>;
#define PTOREC_REMOTE(name)                                                              \
    template <auto... V, class... A>                                                     \
    RecordEvent name(A&&... arguments) {                                                 \
        return ptorec::op("comm." #name, false, ptorec::flags_of<V...>, arguments...);   \
    }
PTOREC_REMOTE(TPUT) PTOREC_REMOTE(TGET) PTOREC_REMOTE(TNOTIFY) PTOREC_REMOTE(TWAIT)
template <class... A>
bool TTEST(A&&... arguments) { return ptorec::op("comm.TTEST", false, 0, arguments...), true; }
}  // namespace comm

}  // namespace pto
