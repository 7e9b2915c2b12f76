/* The queue, the workers and the meters, as base.py describes and threads.py does. */
#include "engine.h"

EXPORTED const int sb_abi_version = ABI_VERSION;

/* Meters. These and all functions down to `sb_work` are called with the lock held. */

static void record(struct histogram *histogram, int64_t duration_ns) {
    int shift = 64 - __builtin_clzll((uint64_t)duration_ns | 1) - 7;
    histogram->counts[shift > 0 ? (shift << 6) + (duration_ns >> shift) : duration_ns]++;
    histogram->sum_ns += duration_ns;
    if (duration_ns > histogram->max_ns) histogram->max_ns = duration_ns;
}

/* The data wait is the time spent making or verifying, times the unused share of the depth. */
static int64_t shift(struct engine *e, int making, int in_flight) {
    int64_t at_ns = now_ns(), depth = e->config.depth;
    if (e->making && e->in_flight < depth)
        e->counters[DATA_WAIT_NS] += (at_ns - e->shifted_ns) * (depth - e->in_flight) / depth;
    e->shifted_ns = at_ns;
    e->making += making;
    e->in_flight += in_flight;
    return at_ns;
}

static void shift_open(struct engine *e, int change) {
    int64_t at_ns = now_ns();
    if (e->open) e->counters[BUSY_NS] += at_ns - e->busy_since_ns;
    e->busy_since_ns = at_ns;
    e->open += change;
}

static void count_chunk(struct engine *e, struct job *job, int worker, int64_t length,
                        int64_t call_ns) {
    int64_t kind = job->op.kind, *counters = e->counters;
    counters[BYTES + kind] += length;
    counters[REQUESTS + kind]++;
    counters[CALL_NS] += call_ns;
    record(&e->histograms[REQUEST_LATENCY + kind], call_ns);
    job->done.call_ns += call_ns;
    if (kind == READ && job->done.cached_share >= 0) {
        counters[PROBED_BYTES] += length;
        counters[CACHED_BYTES] += (int64_t)((double)length * job->done.cached_share + 0.5);
    }
    if (kind == READ && job->op.flags & SHARED && e->config.depth > 1) {
        int64_t *reader = counters + READERS + 3 * worker;
        reader[0] += length;
        reader[1]++;
        reader[2] += call_ns;
    }
}

/* The queue, a binary heap; lanes; and the list of ended jobs. */

static bool goes_before(struct queued a, struct queued b) {
    return a.priority != b.priority ? a.priority < b.priority : a.id < b.id;
}

static void push(struct engine *e, struct job *job) {
    struct queued entry = {job->op.priority, job->op.id, job};
    int64_t at = e->queued++;
    for (; at && goes_before(entry, e->queue[(at - 1) / 2]); at = (at - 1) / 2)
        e->queue[at] = e->queue[(at - 1) / 2];
    e->queue[at] = entry;
}

static struct job *pop(struct engine *e) {
    struct queued first = e->queue[0], last = e->queue[--e->queued];
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < e->queued; at = child) {
        child += child + 1 < e->queued && goes_before(e->queue[child + 1], e->queue[child]);
        if (!goes_before(e->queue[child], last)) break;
        e->queue[at] = e->queue[child];
    }
    e->queue[at] = last;
    return first.job;
}

/* Forget the last job of a lane, and give it; NULL if the lane is empty. */
static struct job *take_lane_end(struct engine *e, int64_t lane) {
    struct job **link = &e->lane_ends[lane % HASH_SLOTS];
    while (*link && (*link)->op.lane != lane)
        link = &(*link)->next_lane_end;
    struct job *last = *link;
    if (last) *link = last->next_lane_end;
    return last;
}

static bool is_ready(const struct engine *e, int64_t batch) {
    return e->ended_aloud >= (e->queued >= e->config.depth ? batch : 1);
}

/* List the job as ended, and queue the next of its lane or drop them all. */
static void end(struct engine *e, struct job *job) {
    for (;;) {
        *e->ended_tail = job;
        e->ended_tail = &job->next;
        job->next = NULL;
        e->ended_count++;
        e->ended_aloud += e->is_halted || !(job->op.flags & QUIET);
        if (!e->is_halted || !job->next_in_lane) break;
        job = job->next_in_lane;
    }
    if (job->next_in_lane)
        push(e, job->next_in_lane);
    else if (job->op.lane >= 0)
        take_lane_end(e, job->op.lane);
    if (e->awaited_batch && is_ready(e, e->awaited_batch)) {
        e->awaited_batch = 0;
        /* If it fails, the reaper wakes at its timeout. */
        ssize_t ignored = write((int)e->config.bell, "!", 1);
        (void)ignored;
    }
}

static void stop(struct engine *e, bool abort) {
    e->is_halted = true;
    e->is_aborting |= abort;
    while (e->queued)
        end(e, pop(e));
    pthread_cond_broadcast(&e->has_turn);
}

/* Scheduling. */

static void unshare_job(struct engine *e, struct job *job) {
    if (!job->is_listed) return;
    struct job **link = &e->shared;
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    job->is_listed = false;
}

static void share_job(struct engine *e, struct job *job) {
    struct job **link = &e->shared;
    while (*link)
        link = &(*link)->next;
    *link = job;
    job->next = NULL;
    job->is_listed = true;
    pthread_cond_broadcast(&e->has_work);
    pthread_cond_broadcast(&e->has_spare_work);
}

/* Note a failure, if it is one. The first stops the engine. */
static bool fails(struct engine *e, struct job *job, struct failure failure) {
    if (!failure.step) return false;
    job->has_failed = true;
    unshare_job(e, job);
    if (!e->is_aborting) {
        e->failure = failure;
        e->failure.id = job->op.id;
        e->failure.member = job->member;
    }
    stop(e, true);
    return true;
}

static int64_t cell(struct column column, int64_t row) {
    return *(const int64_t *)(column.first + row * column.step);
}

/* Whether the job has a chunk left, moving on to its next range if need be. */
static bool has_chunk(struct job *job) {
    const struct ranges *ranges = job->op.ranges;
    while (job->offset >= job->end && ranges && job->row < ranges->rows) {
        if (job->repeat >= cell(ranges->repeats, job->row)) {
            job->row++;
            job->repeat = 0;
            continue;
        }
        job->offset =
            cell(ranges->offset, job->row) + job->repeat++ * cell(ranges->stride, job->row);
        job->end = MIN(job->offset + cell(ranges->length, job->row), job->op.size);
    }
    return job->offset < job->end;
}

/* Wait until the job's earlier chunks are issued and the depth allows one more call. */
static bool await_turn(struct engine *e, struct job *job, int64_t number) {
    while (job->issued != number) {
        if (e->is_aborting) return !fails(e, job, failed(ABORTED, 0));
        pthread_cond_wait(&e->has_turn, &e->lock);
    }
    int64_t ticket = e->tickets++;
    /* The first chunk lets the others follow only once it has opened the file. */
    if (number) {
        job->issued++;
        pthread_cond_broadcast(&e->has_turn);
    }
    while (ticket >= e->calls_ended + e->config.depth)
        pthread_cond_wait(&e->has_turn, &e->lock);
    return true;
}

#define UNLOCKED(statement)                                                                        \
    do {                                                                                           \
        pthread_mutex_unlock(&e->lock);                                                            \
        statement;                                                                                 \
        pthread_mutex_lock(&e->lock);                                                              \
    } while (0)

/* The same for a call that moves no data, whose time goes to a histogram. */
#define TIMED(kind, statement)                                                                     \
    do {                                                                                           \
        int64_t took_ns;                                                                           \
        UNLOCKED(took_ns = now_ns(); statement; took_ns = now_ns() - took_ns);                     \
        record(&e->histograms[kind], took_ns);                                                     \
    } while (0)

/* What comes before a chunk's turn: making its data, or evicting the file for its first read. */
static struct failure prepare(struct engine *e, struct job *job, int worker, int64_t number,
                              int64_t offset, int64_t length) {
    const struct request *op = &job->op;
    struct failure failure = SUCCESS;
    if (op->kind == WRITE) {
        int64_t from_ns = shift(e, 1, 0);
        UNLOCKED(failure = fill(e, job, worker, offset, length));
        int64_t making_ns = shift(e, -1, 0) - from_ns;
        job->done.host_ns += number ? making_ns : 0;
    } else if (!number && !(op->flags & EVICTED)) {
        TIMED(OTHER_CALLS, failure = evict(e, job));
    }
    return failure;
}

/* Write or read the job's next chunk; false if no other is left. An empty file is still opened. */
static bool move_chunk(struct engine *e, struct job *job, int worker) {
    if (!has_chunk(job) && job->taken) return false;
    if (e->is_aborting) return !fails(e, job, failed(ABORTED, 0));
    int64_t number = job->taken++, offset = job->offset;
    int64_t length = job->end > offset ? MIN(e->config.chunk_bytes, job->end - offset) : 0;
    job->offset += length;
    if (!has_chunk(job))
        unshare_job(e, job);
    else if (!number && job->op.flags & SHARED)
        share_job(e, job);
    if (fails(e, job, prepare(e, job, worker, number, offset, length))) return false;
    if (!await_turn(e, job, number)) return false;

    struct failure failure = SUCCESS;
    char *data = e->config.buffers[worker];
    int64_t called_ns = shift(e, 0, 1), call_ns = 0;
    if (!number) {
        job->started_ns = called_ns;
        TIMED(OPEN_CALLS, failure = open_file(e, job));
        job->issued = !failure.step;
        pthread_cond_broadcast(&e->has_turn);
    }
    if (length && !failure.step)
        UNLOCKED(called_ns = now_ns();
                 failure = job->op.kind == WRITE ? write_chunk(e, job, data, offset, length)
                                                 : read_chunk(e, job, &data, offset, length);
                 call_ns = now_ns() - called_ns);
    bool verifies = job->op.kind == READ && e->config.verify && length && !failure.step &&
                    !(job->op.flags & NO_CONTENT);
    int64_t arrived_ns = job->ended_ns = shift(e, verifies, -1);
    if (!job->done.first_chunk_ns) job->done.first_chunk_ns = arrived_ns - job->started_ns;
    e->calls_ended++;
    pthread_cond_broadcast(&e->has_turn);
    if (length && !failure.step) count_chunk(e, job, worker, length, call_ns);
    if (verifies) {
        UNLOCKED(failure = verify(e, job, worker, data, offset, length));
        job->done.host_ns += job->last_check_ns = shift(e, -1, 0) - arrived_ns;
        /* The callback counts what it verifies. */
        if (job->op.pool && !failure.step) e->counters[VERIFIED_BYTES] += failure.detail;
    }
    return !fails(e, job, failure) && has_chunk(job);
}

/* Make the job ready for the object at `path`, and keep its place in its lane. */
static void reset(struct job *job, const struct request *op, const char *path, int64_t member) {
    *job = (struct job){
        .op = *op,
        /* A job that is dropped or fails keeps the negative latency. */
        .done = {.id = op->id, .latency_ns = -1, .cached_share = op->cached_share},
        .next_in_lane = job->next_in_lane,
        .next_lane_end = job->next_lane_end,
        .end = op->ranges ? 0 : op->size,
        .descriptor = -1,
        .member = member,
        .path = path,
        .present_path = path,
    };
}

/* Run by the last worker to leave a job. */
static void complete(struct engine *e, struct job *job) {
    int64_t kind = job->op.kind;
    if (kind == READ || kind == WRITE) {
        struct failure failure;
        bool commits = kind == WRITE && !job->has_failed;
        int64_t from_ns = shift(e, 0, 1);
        TIMED(commits ? FLUSH_CALLS : OTHER_CALLS, failure = close_file(e, job, commits));
        int64_t closed_ns = shift(e, 0, -1);
        if (commits) {
            job->ended_ns = closed_ns;
            e->counters[CALL_NS] += closed_ns - from_ns;
        }
        if (!fails(e, job, failure) && !job->has_failed) {
            e->counters[OPS + kind]++;
            record(&e->histograms[OBJECT_LATENCY + kind], job->ended_ns - job->started_ns);
        }
    }
    if (!job->has_failed) job->done.latency_ns = job->ended_ns - job->started_ns;
    job->done.host_ns -= job->last_check_ns;
    shift_open(e, -1);
    if (job->has_failed || job->member == job->op.more_paths) {
        end(e, job);
        return;
    }
    struct request next = job->op;
    const int64_t *counts = next.more_counts, member = job->member;
    int64_t steps = counts ? counts[member] - (member ? counts[member - 1] : 0) : 1;
    next.key += SERIES_KEY_STEP * (uint64_t)steps;
    reset(job, &next, job->path + strlen(job->path) + 1, job->member + 1);
    (e->is_halted ? end : push)(e, job);
}

/* The library's functions. Python calls `sb_work` on each of its workers' threads. */

EXPORTED void sb_work(struct engine *e, int worker) {
    bool is_spare = worker >= e->config.depth;
    pthread_mutex_lock(&e->lock);
    while (!e->is_closing) {
        bool is_owner = e->queued && e->open < e->config.depth && !is_spare;
        struct job *job = is_owner ? pop(e) : e->shared;
        while (job && is_spare && job->op.kind != WRITE)
            job = job->next;
        if (!job) {
            pthread_cond_wait(is_spare ? &e->has_spare_work : &e->has_work, &e->lock);
            continue;
        }
        if (is_owner) shift_open(e, 1);
        job->workers++;
        if (job->op.kind != READ && job->op.kind != WRITE) {
            struct failure failure;
            TIMED(job->op.kind == FLUSH ? FLUSH_CALLS : OTHER_CALLS,
                  failure = call_without_data(e, job));
            fails(e, job, failure);
        } else {
            while (move_chunk(e, job, worker) && is_owner) {
            }
        }
        if (--job->workers) continue;
        complete(e, job);
        if (is_spare) pthread_cond_signal(&e->has_work);
    }
    pthread_mutex_unlock(&e->lock);
}

EXPORTED struct engine *sb_create(const struct config *config) {
    struct engine *e = calloc(1, sizeof *e + (size_t)(READERS + 3 * config->workers) * 8);
    if (!e) return NULL;
    e->config = *config;
    e->is_direct = config->direct;
    e->ended_tail = &e->ended;
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->has_work, NULL);
    pthread_cond_init(&e->has_spare_work, NULL);
    pthread_cond_init(&e->has_turn, NULL);
    return e;
}

/* Takes the job's paths off the front of `*paths`. */
static struct job *new_job(struct engine *e, const struct request *op, const char **paths) {
    const char *first = *paths;
    for (int64_t member = 0; member <= op->more_paths; member++)
        *paths += strlen(*paths) + 1;
    size_t size = (size_t)(*paths - first);
    bool renames = op->kind == WRITE && e->config.renames;
    size_t temporary_size = renames ? size + strlen(TEMPORARY_ENDING) : 0;
    struct job *job = calloc(1, sizeof *job + size + temporary_size);
    if (!job) return NULL;
    reset(job, op, job->paths, 0);
    memcpy(job->paths, first, size);
    if (renames) job->present_path = strcat(strcpy(job->paths + size, first), TEMPORARY_ENDING);
    if (op->kind != WRITE || (job->folder = folder_of(e, job->path))) return job;
    free(job);
    return NULL;
}

static void free_job(struct job *job) {
    if (job->folder) job->folder->jobs--;
    free(job);
}

/* `paths` holds one for each object, each ended by NUL. Out of memory, it queues none: -1. */
EXPORTED int sb_submit(struct engine *e, const struct request *ops, const char *paths,
                       int64_t count) {
    struct job *jobs = NULL, **tail = &jobs, *job;
    int64_t made = 0;
    for (; made < count && (*tail = new_job(e, ops + made, &paths)); made++) {
        tail = &(*tail)->next;
    }
    pthread_mutex_lock(&e->lock);
    int64_t room = 2 * (e->pending + count);
    if (e->pending + count > e->queue_room) {
        struct queued *queue = realloc(e->queue, (size_t)room * sizeof *queue);
        if (queue) {
            e->queue = queue;
            e->queue_room = room;
        }
    }
    bool fits = made == count && e->pending + count <= e->queue_room;
    if (!e->pending) e->is_halted = e->is_aborting = false;
    while ((job = jobs)) {
        jobs = job->next;
        if (!fits) {
            free_job(job);
            continue;
        }
        e->pending++;
        struct job *earlier = NULL;
        if (job->op.lane >= 0) {
            earlier = take_lane_end(e, job->op.lane);
            struct job **slot = &e->lane_ends[job->op.lane % HASH_SLOTS];
            job->next_lane_end = *slot;
            *slot = job;
        }
        if (earlier)
            earlier->next_in_lane = job;
        else
            push(e, job);
    }
    if (e->is_halted) stop(e, false);
    int64_t wakes = MIN(e->queued, e->config.depth - e->open);
    pthread_mutex_unlock(&e->lock);
    while (wakes-- > 0)
        pthread_cond_signal(&e->has_work);
    return fits ? 0 : -1;
}

EXPORTED int sb_arm(struct engine *e, int64_t batch) {
    pthread_mutex_lock(&e->lock);
    bool ready = is_ready(e, batch);
    e->awaited_batch = ready ? 0 : batch;
    pthread_mutex_unlock(&e->lock);
    return ready;
}

/* `completions` has room for every pending job. Gives their number, and any new failure. */
EXPORTED int64_t sb_take(struct engine *e, struct completion *completions,
                         struct failure *failure) {
    pthread_mutex_lock(&e->lock);
    struct job *jobs = e->ended, *job;
    int64_t count = e->ended_count;
    *failure = e->failure;
    e->failure = SUCCESS;
    e->ended = NULL;
    e->ended_tail = &e->ended;
    e->pending -= count;
    e->ended_count = e->ended_aloud = e->awaited_batch = 0;
    pthread_mutex_unlock(&e->lock);
    while ((job = jobs)) {
        jobs = job->next;
        *completions++ = job->done;
        free_job(job);
    }
    return count;
}

/* Hand over what was counted since the last call. */
EXPORTED void sb_drain(struct engine *e, int64_t *counters, struct histogram *histograms) {
    size_t size = (size_t)(READERS + 3 * e->config.workers) * 8;
    pthread_mutex_lock(&e->lock);
    /* A long operation's busy time is counted as it goes, but a hung one must count nothing. */
    if (e->counters[CALL_NS]) shift_open(e, 0);
    memcpy(counters, e->counters, size);
    memset(e->counters, 0, size);
    memcpy(histograms, e->histograms, sizeof e->histograms);
    memset(e->histograms, 0, sizeof e->histograms);
    pthread_mutex_unlock(&e->lock);
}

EXPORTED void sb_stop(struct engine *e, int abort) {
    pthread_mutex_lock(&e->lock);
    stop(e, abort);
    pthread_mutex_unlock(&e->lock);
}

EXPORTED void sb_end_workers(struct engine *e) {
    pthread_mutex_lock(&e->lock);
    e->is_closing = true;
    pthread_cond_broadcast(&e->has_work);
    pthread_cond_broadcast(&e->has_spare_work);
    pthread_mutex_unlock(&e->lock);
}

/* Only once no job is pending and every worker has returned. */
EXPORTED void sb_destroy(struct engine *e) {
    for (int slot = 0; slot < HASH_SLOTS; slot++)
        for (struct folder *folder = e->folders[slot], *next; folder; folder = next) {
            next = folder->next;
            free(folder);
        }
    free(e->queue);
    free(e);
}
