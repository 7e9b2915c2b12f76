/* One file, direct or buffered, as in storage/posix/files.py and measure/page_cache.py. */
#include "engine.h"

static int open_with_mode(const char *path, int flags, int mode) { return open(path, flags, mode); }

/* Tests replace these to inject faults. */
EXPORTED int (*sb_open)(const char *, int, int) = open_with_mode;
EXPORTED ssize_t (*sb_pwritev)(int, const struct iovec *, int, off_t) = pwritev64;
EXPORTED ssize_t (*sb_preadv)(int, const struct iovec *, int, off_t) = preadv64;
EXPORTED int (*sb_fsync)(int) = fsync;

/* Only the submitting thread uses the table of folders. A search frees the unused folders that it
 * passes, so the table holds about one for each slot and each job. */
struct folder *folder_of(struct engine *e, const char *path) {
    size_t length = (size_t)(strrchr(path, '/') - path) + 1;
    uint64_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (uint8_t)path[i];
    struct folder **slot = &e->folders[hash % HASH_SLOTS], **link = slot, *folder;
    while ((folder = *link) && (strncmp(folder->path, path, length) || folder->path[length])) {
        if (folder->jobs) {
            link = &folder->next;
        } else {
            *link = folder->next;
            pthread_mutex_destroy(&folder->flushing);
            free(folder);
        }
    }
    if (!folder && (folder = calloc(1, sizeof *folder + length + 1))) {
        memcpy(folder->path, path, length);
        pthread_mutex_init(&folder->flushing, NULL);
        folder->next = *slot;
        *slot = folder;
    }
    if (folder) folder->jobs++;
    return folder;
}

static double cached_share(int descriptor, int64_t size) {
    unsigned char flags[16384];
    int64_t page = sysconf(_SC_PAGESIZE), window = page * (int64_t)sizeof flags;
    int64_t pages = 0, resident = 0;
    for (int64_t offset = 0; offset < size; offset += window) {
        size_t length = (size_t)MIN(window, size - offset);
        void *address = mmap(NULL, length, PROT_READ, MAP_SHARED, descriptor, offset);
        if (address == MAP_FAILED) return -1;
        int has_failed = mincore(address, length, flags);
        munmap(address, length);
        if (has_failed) return -1;
        for (int64_t i = 0; i * page < (int64_t)length; i++) {
            pages++;
            resident += flags[i] & 1;
        }
    }
    return pages ? (double)resident / (double)pages : 0;
}

struct failure evict(struct engine *e, struct job *job) {
    double *share = &job->done.cached_share;
    *share = -1;
    bool is_trusted = e->is_direct && e->clean_probes >= e->config.clean_probes_to_trust;
    if (is_trusted && (mix((uint64_t)now_ns()) >> 32) % (uint64_t)e->config.probe_one_in)
        return SUCCESS;
    int descriptor = open(job->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return failed(AT_OPEN, 0);
    struct stat status;
    /* Linux calls every page resident to a user who could not write the file. */
    bool is_measurable =
        !fstat(descriptor, &status) && (status.st_uid == geteuid() || !access(job->path, W_OK));
    if (is_measurable) *share = cached_share(descriptor, status.st_size);
    if (*share == 0) {
        e->clean_probes++;
    } else {
        e->clean_probes = 0;
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
        if (is_measurable) *share = cached_share(descriptor, status.st_size);
    }
    close(descriptor);
    return SUCCESS;
}

/* Gives 0 once the file is buffered, 1 if the refusal was not of direct I/O, and -1 on an error. */
static int fall_back(struct engine *e, struct job *job, bool may_be_order) {
    int answer = e->config.ask(ASK_FALL_BACK, job->op.id, 0, 0, 0, may_be_order);
    if (!answer) {
        fcntl(job->descriptor, F_SETFL, 0);
        e->is_direct = job->is_direct = false;
    }
    return answer;
}

struct failure open_file(struct engine *e, struct job *job) {
    bool is_write = job->op.kind == WRITE, is_direct = e->is_direct;
    bool is_accepted = is_direct && e->direct_is_accepted;
    struct stat status;
    if (e->config.checks_presence && stat(job->path, &status) && errno != ENOENT && errno != ESTALE)
        return failed(AT_INSPECT, 0);
    if (is_write && !job->folder->is_made) {
        if (e->config.ask(ASK_FOLDER, job->op.id, 0, 0, 0, 0)) return failed(IN_CALLBACK, 0);
        job->folder->is_made = true;
    }
    int flags = O_CLOEXEC | (is_write ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY);
    do
        job->descriptor = sb_open(job->present_path, flags | (is_accepted ? O_DIRECT : 0), 0666);
    while (job->descriptor < 0 && errno == EINTR);
    if (job->descriptor < 0) return failed(is_write ? AT_CREATE : AT_OPEN, 0);
    job->created_ns = is_write ? now_ns() : 0;
    job->is_direct = is_direct;
    /* Opened buffered and then switched: a refused O_DIRECT open may still create the file. */
    if (is_direct && !is_accepted) {
        if (!fcntl(job->descriptor, F_SETFL, O_DIRECT))
            e->direct_is_accepted = true;
        else if (fall_back(e, job, false))
            return failed(IN_CALLBACK, 0);
    }
    if (!job->is_direct && e->config.advice == ADVISE_SEQUENTIAL)
        posix_fadvise(job->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    /* Direct writes that extend a file go one at a time, so its blocks are allocated first. */
    if (is_write && job->is_direct && job->op.size > e->config.chunk_bytes && e->config.depth > 1)
        job->is_reserved = !fallocate(job->descriptor, 0, 0, align_up(e, job->op.size));
    return SUCCESS;
}

static void drop_pages(const struct engine *e, struct job *job, int64_t offset, int64_t length) {
    if (!job->is_direct && e->config.advice == ADVISE_DONTNEED)
        posix_fadvise(job->descriptor, offset, length, POSIX_FADV_DONTNEED);
}

/* One call. Gives the bytes moved, or -1 and either a failure or none, to have it repeated. */
static int64_t transfer(struct engine *e, struct job *job, char *at, int64_t length, int64_t offset,
                        bool is_direct, struct failure *failure) {
    bool is_write = job->op.kind == WRITE;
    struct iovec part = {at, (size_t)length};
    int64_t moved = (is_write ? sb_pwritev : sb_preadv)(job->descriptor, &part, 1, offset);
    if (moved >= 0 || errno == EINTR) return moved;
    *failure = failed(is_write ? AT_WRITE : AT_READ, 0);
    if (is_direct && errno == EINVAL) {
        bool may_be_order = is_write && offset && e->config.depth > 1 && !job->is_reserved;
        int answer = fall_back(e, job, may_be_order);
        if (answer <= 0) *failure = answer ? failed(IN_CALLBACK, 0) : SUCCESS;
    }
    return -1;
}

/* Direct I/O pads the last block; `commit` trims it. */
struct failure write_chunk(struct engine *e, struct job *job, char *buffer, int64_t offset,
                           int64_t length) {
    struct failure failure = SUCCESS;
    for (int64_t done = 0; done < length && !failure.step;) {
        bool is_direct = job->is_direct;
        int64_t left = (is_direct ? align_up(e, length) : length) - done;
        int64_t moved = transfer(e, job, buffer + done, left, offset + done, is_direct, &failure);
        if (moved < 0) continue;
        if (is_direct) moved &= -e->config.alignment;
        if (!moved) return failed(NO_PROGRESS, 0);
        done += moved;
    }
    drop_pages(e, job, offset, length);
    return failure;
}

static struct failure check_size(struct job *job) {
    struct stat status;
    if (fstat(job->descriptor, &status)) return failed(AT_READ, 0);
    if (status.st_size != job->op.size) return failed(WRONG_SIZE, status.st_size);
    job->size_is_checked = true;
    return SUCCESS;
}

/* Moves `*data` on to the chunk's first byte, as a direct read starts at a block's edge. */
struct failure read_chunk(struct engine *e, struct job *job, char **data, int64_t offset,
                          int64_t length) {
    struct failure failure = SUCCESS;
    /* One call that asks for more also shows that the file ends where it should. */
    if (length == job->op.size &&
        transfer(e, job, *data, align_up(e, length + 1), 0, job->is_direct, &failure) == length) {
        drop_pages(e, job, 0, 0);
        return SUCCESS;
    }
    if (!failure.step && !job->size_is_checked) failure = check_size(job);
    int64_t lead = job->is_direct ? offset % e->config.alignment : 0, wanted = lead + length;
    for (int64_t done = 0; done < wanted && !failure.step;) {
        bool is_direct = job->is_direct;
        int64_t start = is_direct ? done & -e->config.alignment : done;
        int64_t left = (is_direct ? align_up(e, wanted) : wanted) - start;
        int64_t moved =
            transfer(e, job, *data + start, left, offset - lead + start, is_direct, &failure);
        if (moved >= 0 && start + moved <= done)
            failure = failed(ENDS_EARLY, offset - lead + done);
        else if (moved >= 0)
            done = start + moved;
    }
    /* A file that was cut while open is no fault of the device. */
    if (failure.step == ENDS_EARLY || failure.step == AT_READ) {
        struct failure cut = check_size(job);
        return cut.step ? cut : failure;
    }
    drop_pages(e, job, offset, length);
    *data += lead;
    return failure;
}

static int flush(int descriptor) {
    int result;
    do
        result = sb_fsync(descriptor);
    while (result && errno == EINTR);
    return result;
}

/* One flush of a folder serves every file that was created in it before the flush began. */
static struct failure flush_folder(struct folder *folder, int64_t created_ns) {
    struct failure failure = SUCCESS;
    if (folder->flush_began_ns > created_ns) return failure;
    pthread_mutex_lock(&folder->flushing);
    if (folder->flush_began_ns <= created_ns) {
        int64_t began_ns = now_ns();
        int descriptor = open(folder->path, O_RDONLY | O_CLOEXEC);
        /* Some network and FUSE file systems make entries durable at once and refuse the call. */
        if (descriptor < 0 ||
            (flush(descriptor) && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS))
            failure = failed(AT_FLUSH, 0);
        else
            folder->flush_began_ns = began_ns;
        if (descriptor >= 0) close(descriptor);
    }
    pthread_mutex_unlock(&folder->flushing);
    return failure;
}

static struct failure commit(struct engine *e, struct job *job) {
    struct stat status;
    if (job->op.size % e->config.alignment &&
        (fstat(job->descriptor, &status) ||
         (status.st_size > job->op.size && ftruncate(job->descriptor, job->op.size))))
        return failed(AT_FLUSH, 0);
    if (e->config.flushes) {
        if (flush(job->descriptor)) return failed(AT_FLUSH, 0);
        drop_pages(e, job, 0, 0);
    }
    int descriptor = job->descriptor;
    job->descriptor = -1;
    if (close(descriptor)) return failed(AT_FLUSH, 0);
    if (e->config.renames) {
        if (rename(job->present_path, job->path)) return failed(AT_RENAME, 0);
        job->present_path = job->path;
        job->created_ns = now_ns();
    }
    return e->config.flushes ? flush_folder(job->folder, job->created_ns) : SUCCESS;
}

struct failure close_file(struct engine *e, struct job *job, bool commits) {
    struct failure failure = commits ? commit(e, job) : SUCCESS;
    if (job->descriptor >= 0) close(job->descriptor);
    if (job->created_ns && (failure.step || !commits)) unlink(job->present_path);
    return failure;
}

static struct failure delete_file(const char *path) {
    /* On NFS, another host that removed it first leaves a stale handle. */
    return unlink(path) && errno != ENOENT && errno != ESTALE ? failed(AT_DELETE, 0) : SUCCESS;
}

struct failure call_without_data(struct engine *e, struct job *job) {
    if (job->op.kind == EVICT) return evict(e, job);
    if (job->op.kind == DELETE) return delete_file(job->path);
    return e->config.ask(ASK_FLUSH, job->op.id, 0, 0, 0, 0) ? failed(IN_CALLBACK, 0) : SUCCESS;
}
