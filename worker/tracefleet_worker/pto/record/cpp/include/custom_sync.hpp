// Stands in for the library's custom/TSyncCVID.hpp and custom/TSync_Custom.hpp.
#pragma once

namespace pto {

enum CVCommFftsEvent : uint16_t { CV_COMM_CTRL = 12, CV_COMM_RSVD_13, CV_COMM_RSVD_14, CV_COMM_RSVD_15 };
enum CVSyncMode : uint16_t { C_ALL_CORE_SYNC, V_ALL_CORE_SYNC = 0, V_SUBCORES_SYNC, CV_CORE_SYNC };
constexpr int kCvCommSlotBytes = 512, kCvMaxCores = 25;
constexpr uint16_t _getFFTSMsg(int mode, int id, int count = 1) { return getFFTSMsg(mode, id, count); }

// A number that the cores of a block share and other blocks do not. On A2/A3 the cube core sends it.
template <int = 0, int = 0>
int TSYNC_CVID(int, void*) {
    if (!ptorec::A5 && ptorec::on_cube()) ffts_cross_core_sync(PIPE_MTE2, getFFTSMsg(CV_CORE_SYNC, CV_COMM_CTRL));
    else if (!ptorec::A5) wait_flag_dev(CV_COMM_CTRL);
    return get_block_idx();
}

enum class SyncOpType { TSTORE_C2GM, TSTORE_V2GM, TMOV_C2UB, TINSERT_V2L1, TLOAD };

// One hand-over between the cube core and both vector cores: `flag_id` is ready, the next id free.
template <SyncOpType Producer, SyncOpType>
struct TSync_Custom {
    uint16_t flag_id;

    static constexpr bool from_cube_ = Producer == SyncOpType::TSTORE_C2GM || Producer == SyncOpType::TMOV_C2UB;
    static constexpr pipe_t writer_ = from_cube_ ? PIPE_FIX : PIPE_MTE3;
    static constexpr pipe_t reader_ = Producer == SyncOpType::TMOV_C2UB      ? PIPE_V
                                      : Producer == SyncOpType::TINSERT_V2L1 ? PIPE_MTE1 : PIPE_MTE2;

    void record() const { signal_(writer_, flag_id, from_cube_); }
    void wait() const { await_(reader_, flag_id, !from_cube_); }
    void allocate() const { await_(writer_, flag_id + 1, from_cube_); }
    void free() const { signal_(ptorec::A5 && !from_cube_ ? PIPE_MTE1 : reader_, flag_id + 1, !from_cube_); }

    static void signal_(pipe_t pipe, int id, bool cube) {
        if (!ptorec::A5) return ffts_cross_core_sync(pipe, getFFTSMsg(CV_CORE_SYNC, id));
        for (int core = 0; core <= cube; core++) set_intra_block(pipe, id + 16 * core);
    }
    static void await_(pipe_t pipe, int id, bool cube) {
        if (!ptorec::A5) return wait_flag_dev(id);
        for (int core = 0; core <= cube; core++) wait_intra_block(pipe, id + 16 * core);
    }
};

}  // namespace pto
