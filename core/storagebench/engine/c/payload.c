/* The payload of measure/payload.py: a pool, repeated in rows, each XORed with its own key. */
#include "engine.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

static uint64_t payload_word(const struct request *op, int64_t word) {
    return op->pool[word % ROW_WORDS] ^ mix(op->key + (uint64_t)(word / ROW_WORDS));
}

VECTORISED static void fill_words(const struct request *op, uint64_t *restrict out, int64_t word,
                                  int64_t words) {
    while (words > 0) {
        int64_t count = MIN(words, ROW_WORDS - word % ROW_WORDS);
        const uint64_t *restrict pool = op->pool + word % ROW_WORDS;
        uint64_t key = mix(op->key + (uint64_t)(word / ROW_WORDS));
        for (int64_t i = 0; i < count; i++)
            out[i] = pool[i] ^ key;
        out += count;
        word += count;
        words -= count;
    }
}

/* Whether the bytes from `start` to `end` of the object are right; `data` holds the first. */
VECTORISED static bool matches(const struct request *op, const char *data, int64_t start,
                               int64_t end) {
    uint64_t wrong = 0;
    while (start < end) {
        int64_t word = start / 8, count = MIN((end - start) / 8, ROW_WORDS - word % ROW_WORDS);
        if (start % 8 || !count) {
            wrong |= (uint8_t)*data++ ^ (uint8_t)(payload_word(op, word) >> start++ % 8 * 8);
            continue;
        }
        const uint64_t *pool = op->pool + word % ROW_WORDS;
        uint64_t key = mix(op->key + (uint64_t)(word / ROW_WORDS)), found;
        for (int64_t i = 0; i < count; i++) {
            memcpy(&found, data + 8 * i, 8);
            wrong |= found ^ pool[i] ^ key;
        }
        data += 8 * count;
        start += 8 * count;
    }
    return !wrong;
}

/* A sampled check reads one word of each whole block, and all of a partial one. */
static bool samples_match(const struct request *op, const char *data, int64_t start, int64_t end) {
    int64_t first = MIN((start + BLOCK_BYTES - 1) & -BLOCK_BYTES, end), block = first;
    uint64_t wrong = 0, found;
    for (; block + BLOCK_BYTES <= end; block += BLOCK_BYTES) {
        memcpy(&found, data + (block - start) + 8 * op->sampled_word, 8);
        uint64_t word = (uint64_t)block / 8, key = mix(op->key + word / ROW_WORDS);
        wrong |= found ^ op->pool[ROW_WORDS + word % ROW_WORDS / BLOCK_WORDS] ^ key;
    }
    return !wrong && matches(op, data, start, first) &&
           matches(op, data + (block - start), block, end);
}

/* The first span that ends after `offset`. */
static int64_t first_span(const struct request *op, int64_t offset) {
    int64_t low = 0, high = op->span_count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (op->spans[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The buffer has room to end on a whole word. */
struct failure fill(const struct engine *e, const struct job *job, int worker, int64_t offset,
                    int64_t length) {
    if (!job->op.pool) {
        bool raised = e->config.ask(ASK_FILL, job->op.id, worker, offset, 0, length);
        return raised ? failed(IN_CALLBACK, 0) : SUCCESS;
    }
    const struct request *op = &job->op;
    char *buffer = e->config.buffers[worker];
    fill_words(op, (uint64_t *)buffer, offset / 8, (length + 7) / 8);
    for (int64_t at = first_span(op, offset); at < op->span_count; at++) {
        struct span span = op->spans[at];
        int64_t start = MAX(span.start, offset), end = MIN(span.end, offset + length);
        if (start >= end) break;
        memcpy(buffer + (start - offset), op->framing + span.source + (start - span.start),
               (size_t)(end - start));
    }
    return SUCCESS;
}

/* Checks the payload between the spans. On success, `detail` is the number of bytes covered. */
struct failure verify(const struct engine *e, const struct job *job, int worker, const char *data,
                      int64_t offset, int64_t length) {
    const struct request *op = &job->op;
    if (!op->pool) {
        int64_t at = data - e->config.buffers[worker];
        bool raised = e->config.ask(ASK_VERIFY, op->id, worker, offset, at, length);
        return raised ? failed(IN_CALLBACK, 0) : SUCCESS;
    }
    bool is_sampled = e->config.verify == VERIFY_SAMPLED;
    int64_t start = offset, last = offset + length, covered = 0;
    for (int64_t at = first_span(op, offset); start < last; at++) {
        struct span span = at < op->span_count ? op->spans[at] : (struct span){last, last, 0};
        int64_t end = MAX(start, MIN(span.start, last));
        if (!(is_sampled ? samples_match : matches)(op, data + (start - offset), start, end)) {
            while (start + 1 < end && matches(op, data + (start - offset), start, start + 1))
                start++;
            return failed(WRONG_DATA, start);
        }
        covered += end - start;
        start = span.end;
    }
    return (struct failure){.detail = covered};
}
