/* A disk that can fill up, fail and lose power, preloaded into one process.
 *
 * DISK names a directory with three others in it. Files anywhere else are left alone.
 *
 *   cache/    the process's files, which stand for the page cache
 *   platter/  what of each file would survive a power cut
 *   dirty/    for each file, the ranges that were written since its last sync
 *
 * Only a sync moves bytes to the platter, so a write that goes round this library counts as lost.
 * A sync that fails forgets its ranges, as Linux does: they stay readable, and no later sync saves
 * them.
 *
 * The symbolic link DISK/fault says "NUMBER KIND AFTER TIMES": from when it changes, AFTER calls
 * succeed, and the next TIMES meet the fault. KIND is "full" for writes, "sync" for syncs, "kill" for
 * both, or "nosync", where a sync does nothing. A link can be replaced in one step while the process
 * runs, and read with no descriptor.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As long as a fast disk takes. It is the time in which an early acknowledgement can be caught. */
enum { SYNC_MICROSECONDS = 1000 };
/* The disk must go on working when the process has run out of descriptors. */
enum { SPARE_DESCRIPTORS = 16 };

struct range {
    int64_t start, length;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *disk;
static char cache[PATH_MAX], plan_link[PATH_MAX], fault[8];
static long fault_number, fault_after, fault_times, calls;
static int spare[SPARE_DESCRIPTORS], spares;

/* A failure of the real disk must not pass for one of ours. */
static long must(long result) {
    if (result < 0) {
        perror("disk.c");
        abort();
    }
    return result;
}

__attribute__((constructor)) static void read_settings(void) {
    disk = getenv("DISK");
    must(disk ? snprintf(cache, sizeof cache, "%s/cache/", disk) : -1);
    snprintf(plan_link, sizeof plan_link, "%s/fault", disk);
    while (spares < SPARE_DESCRIPTORS)
        spare[spares++] = must(open("/dev/null", O_RDONLY | O_CLOEXEC));
    unsetenv("LD_PRELOAD");
}

static void read_plan(void) {
    char plan[64] = {0};
    long before = fault_number;
    must(readlink(plan_link, plan, sizeof plan - 1));
    int fields = sscanf(plan, "%ld %7s %ld %ld", &fault_number, fault, &fault_after, &fault_times);
    must(fields == 4 ? 0 : -1);
    if (fault_number != before)
        calls = 0;
}

static const char *name_in_cache(const char *path) {
    return strncmp(path, cache, strlen(cache)) == 0 ? path + strlen(cache) : NULL;
}

static const char *name_of(int file, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
    return name_in_cache(path);
}

static const char *path_in(const char *layer, const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s/%s", disk, layer, name);
    return path;
}

static int open_in(const char *layer, const char *name, int flags) {
    char path[PATH_MAX];
    path_in(layer, name, path);
    for (;;) {
        int file = open(path, flags | O_CREAT | O_CLOEXEC, 0600);
        if (file >= 0 || errno != EMFILE || spares == 0)
            return must(file);
        close(spare[--spares]);
    }
}

/* A descriptor that took a spare one's place stays open, so that the process cannot have it. */
static void give_back(int file) {
    if (spares < SPARE_DESCRIPTORS)
        spare[spares++] = file;
    else
        close(file);
}

/* Counts a call that a fault of this kind could strike, and says whether it does. */
static bool strikes(const char *kind, const char *name) {
    if (strcmp(fault, kind) != 0 || ++calls <= fault_after || calls > fault_after + fault_times)
        return false;
    if (calls == fault_after + 1)
        dprintf(STDERR_FILENO, "disk fault: %s, at %s\n", kind, name);
    if (strcmp(kind, "kill") == 0)
        raise(SIGKILL);
    return true;
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t start) {
    char path[PATH_MAX];
    const char *name = name_of(file, path);
    if (!name)
        return syscall(SYS_pwrite64, file, bytes, length, start);

    pthread_mutex_lock(&lock);
    read_plan();
    strikes("kill", name);
    /* A full disk takes half of the write that fills it. */
    if (strcmp(fault, "full") == 0 && calls + 1 == fault_after)
        length -= length / 2;
    ssize_t written = -1;
    if (!strikes("full", name)) {
        int dirty = open_in("dirty", name, O_WRONLY | O_APPEND);
        must(write(dirty, &(struct range){start, length}, sizeof(struct range)));
        give_back(dirty);
        written = must(syscall(SYS_pwrite64, file, bytes, length, start));
    }
    pthread_mutex_unlock(&lock);
    if (written < 0)
        errno = ENOSPC;
    return written;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t start) {
    return pwrite64(file, bytes, length, start);
}

static void copy_to_platter(int file, const char *name) {
    int dirty = open_in("dirty", name, O_RDONLY), platter = open_in("platter", name, O_WRONLY);
    /* Closing a second descriptor of a file would drop SQLite's locks, so only one that cannot be
     * read gets a second. */
    bool is_write_only = (must(fcntl(file, F_GETFL)) & O_ACCMODE) == O_WRONLY;
    int source = is_write_only ? open_in("cache", name, O_RDONLY) : file;
    for (struct range range; must(read(dirty, &range, sizeof range)) > 0;) {
        char *bytes = malloc(range.length);
        long length = must(pread(source, bytes, range.length, range.start));
        must(syscall(SYS_pwrite64, platter, bytes, length, range.start));
        free(bytes);
    }
    struct stat status;
    must(fstat(file, &status));
    must(ftruncate(platter, status.st_size));
    if (is_write_only)
        give_back(source);
    give_back(platter);
    give_back(dirty);
}

static void remove_from(const char *layer, const char *name) {
    char path[PATH_MAX];
    unlinkat(AT_FDCWD, path_in(layer, name, path), 0);
}

int fsync(int file) {
    char path[PATH_MAX];
    const char *name = name_of(file, path);
    if (!name)
        return syscall(SYS_fsync, file);

    usleep(SYNC_MICROSECONDS);
    pthread_mutex_lock(&lock);
    read_plan();
    strikes("kill", name);
    bool fails = strikes("sync", name);
    if (!strikes("nosync", name)) {
        if (!fails)
            copy_to_platter(file, name);
        remove_from("dirty", name);
    }
    pthread_mutex_unlock(&lock);
    if (fails)
        errno = EIO;
    return fails ? -1 : 0;
}

int fdatasync(int file) {
    return fsync(file);
}

int unlink(const char *path) {
    const char *name = name_in_cache(path);
    if (name) {
        remove_from("dirty", name);
        remove_from("platter", name);
    }
    return unlinkat(AT_FDCWD, path, 0);
}
