/* The `native` engine: worker threads that take file operations from open to close.
 *
 * Python lends it threads and buffers, and keeps the policy: the callback decides on a refusal of
 * direct I/O, makes folders, flushes the file system, and fills or verifies content other than
 * the plain payload.
 * One mutex guards all shared state, and is never held during a file call or a callback.
 */
#pragma once
#define _GNU_SOURCE
#if !defined(__linux__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "The native engine needs 64-bit, little-endian Linux."
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* What follows, down to `struct failure`, is mirrored in native.py. */
enum { ABI_VERSION = 7 };

enum { ROW_WORDS = 32768, BLOCK_BYTES = 4096, BLOCK_WORDS = 512, BUCKETS = 64 * 58 };
/* `ObjectContent.following` adds this to the key for each object of a series. */
#define SERIES_KEY_STEP (UINT64_C(1) << 32)
enum { READ, WRITE, DELETE, EVICT, FLUSH };
enum { SHARED = 1, EVICTED = 2, QUIET = 4, NO_CONTENT = 8 };
enum { VERIFY_OFF, VERIFY_SAMPLED, VERIFY_FULL };
enum { ADVISE_NONE, ADVISE_SEQUENTIAL, ADVISE_DONTNEED };
enum { ASK_FILL, ASK_VERIFY, ASK_FOLDER, ASK_FALL_BACK, ASK_FLUSH };
enum {
    OK,
    AT_CREATE,
    AT_OPEN,
    AT_WRITE,
    AT_READ,
    AT_FLUSH,
    AT_DELETE,
    AT_RENAME,
    AT_INSPECT,
    NO_PROGRESS,
    ENDS_EARLY,
    WRONG_SIZE,
    WRONG_DATA,
    IN_CALLBACK,
    ABORTED
};
/* Counters for reads are followed by those for writes. Three for each worker come last. */
enum {
    BYTES,
    REQUESTS = 2,
    OPS = 4,
    CALL_NS = 6,
    VERIFIED_BYTES,
    PROBED_BYTES,
    CACHED_BYTES,
    DATA_WAIT_NS,
    BUSY_NS,
    READERS
};
enum { REQUEST_LATENCY, OBJECT_LATENCY = 2, OPEN_CALLS = 4, FLUSH_CALLS, OTHER_CALLS, HISTOGRAMS };

/* Gives 0 to go on, 1 for "no" and -1 if it raised. */
typedef int (*callback)(int ask, int64_t id, int worker, int64_t offset, int64_t at,
                        int64_t length);
struct config {
    int64_t depth, workers, chunk_bytes, alignment, verify, direct, advice, bell;
    int64_t clean_probes_to_trust, probe_one_in;
    int64_t flushes, renames, checks_presence;
    char **buffers;
    callback ask;
};
struct column {
    const char *first;
    int64_t step;
};
struct ranges {
    int64_t rows;
    struct column offset, length, repeats, stride;
};
/* A row of `Framing.spans`: bytes of a file format that lie over the payload. */
struct span {
    int64_t start, end, source;
};
struct request {
    int64_t id, kind, flags, size, priority, lane;
    int64_t more_paths; /* the objects that follow the first in a series */
    const int64_t *more_counts; /* NULL for 1, 2, 3... */
    /* A row, then its sampled words. NULL if the callback makes and verifies the content. */
    const uint64_t *pool;
    uint64_t key;
    int64_t sampled_word;
    const struct span *spans;
    int64_t span_count;
    const char *framing;
    const struct ranges *ranges;
    double cached_share; /* negative if unknown */
};
struct completion {
    int64_t id, latency_ns, host_ns, call_ns, first_chunk_ns;
    double cached_share;
};
struct histogram {
    int64_t sum_ns, max_ns, counts[BUCKETS];
};
struct failure {
    int64_t id, step, error_number, detail, member;
};

#define TEMPORARY_ENDING ".incoming.tmp" /* as in storage/store.py */

struct folder {
    struct folder *next;
    pthread_mutex_t flushing;
    _Atomic int64_t flush_began_ns;
    atomic_bool is_made;
    int64_t jobs; /* submitted and not yet taken back */
    char path[];
};

struct job {
    struct request op;
    struct completion done;
    /* The next in its lane, in its bucket of lane ends, and in the shared or the ended list. */
    struct job *next_in_lane, *next_lane_end, *next;
    struct folder *folder;
    int64_t row, repeat, offset, end; /* the range being cut into chunks */
    int64_t taken, issued, workers, started_ns, ended_ns, created_ns, last_check_ns;
    int descriptor;
    bool has_failed, is_listed;
    atomic_bool is_direct, size_is_checked, is_reserved;
    const char *present_path; /* `path`, or a write's temporary name, which is stored after it */
    int64_t member; /* of its series */
    const char *path;
    char paths[];
};

/* The queue repeats a job's order, so that sorting it touches no job. */
struct queued {
    int64_t priority, id;
    struct job *job;
};

enum { HASH_SLOTS = 4096 };
struct engine {
    struct config config;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_spare_work, has_turn;
    struct queued *queue;
    struct job *shared, *ended, **ended_tail, *lane_ends[HASH_SLOTS];
    struct folder *folders[HASH_SLOTS];
    int64_t queued, queue_room, pending, ended_count, ended_aloud, awaited_batch;
    int64_t open, making, in_flight, busy_since_ns, shifted_ns, tickets, calls_ended;
    bool is_halted, is_aborting, is_closing;
    atomic_bool is_direct, direct_is_accepted;
    _Atomic int64_t clean_probes;
    struct failure failure;
    struct histogram histograms[HISTOGRAMS];
    int64_t counters[];
};

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline int64_t align_up(const struct engine *e, int64_t size) {
    return (size + e->config.alignment - 1) & -e->config.alignment;
}

static inline struct failure failed(int step, int64_t detail) {
    return (struct failure){.step = step, .error_number = errno, .detail = detail};
}
#define SUCCESS ((struct failure){0})

/* A bijection on 64 bits, as `_mix` in measure/payload.py. */
static inline uint64_t mix(uint64_t number) {
    uint64_t key = number * 0x9E3779B97F4A7C15u;
    return (key ^ key >> 32) * 0xBF58476D1CE4E5B9u;
}

/* payload.c */
struct failure fill(const struct engine *e, const struct job *job, int worker, int64_t offset,
                    int64_t length);
struct failure verify(const struct engine *e, const struct job *job, int worker, const char *data,
                      int64_t offset, int64_t length);

/* files.c */
struct folder *folder_of(struct engine *e, const char *path);
struct failure evict(struct engine *e, struct job *job);
struct failure open_file(struct engine *e, struct job *job);
struct failure write_chunk(struct engine *e, struct job *job, char *buffer, int64_t offset,
                           int64_t length);
struct failure read_chunk(struct engine *e, struct job *job, char **data, int64_t offset,
                          int64_t length);
struct failure close_file(struct engine *e, struct job *job, bool commits);
struct failure call_without_data(struct engine *e, struct job *job);
