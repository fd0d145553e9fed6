/* Preloaded into a process, this records what each sync would have put on the disk.
 *
 * A sync of a file in the folder $WSR_MQ_RECORD/live copies it to $WSR_MQ_RECORD/IMAGE, and adds
 * "sync NAME IMAGE" to $WSR_MQ_RECORD/log. The real sync is left out, as only the record is audited.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

int syncs_until_kill; /* set through ctypes; 0 means never */

static int open_record(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("WSR_MQ_RECORD"), name);
    int file = open(path, O_WRONLY | O_CREAT | (strcmp(name, "log") ? O_EXCL : O_APPEND), 0600);
    if (file < 0) abort();
    return file;
}

static void note(const char *what, const char *name, const char *image) {
    int log = open_record("log");
    dprintf(log, "%s %s %s\n", what, name, image);
    close(log);
}

/* The name within the live folder, "." for that folder, or NULL for anything else. */
static const char *live_name(const char *path) {
    size_t root = strlen(getenv("WSR_MQ_RECORD"));
    if (strncmp(path, getenv("WSR_MQ_RECORD"), root) || strncmp(path + root, "/live", 5)) return NULL;
    if (!path[root + 5]) return ".";
    return strchr(path + root + 6, '/') ? NULL : path + root + 6;
}

int fsync(int file) {
    static int images;
    char link[64], path[PATH_MAX] = "", image[64] = "-";
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || fstat(file, &status)) return -1;
    const char *name = live_name(path);
    if (!name) return 0;
    if (syncs_until_kill && !--syncs_until_kill) raise(SIGKILL);
    if (S_ISREG(status.st_mode)) {
        /* Through the caller's descriptor: closing one of our own would drop the process's locks. */
        snprintf(image, sizeof image, "%d-%d", getpid(), images++);
        int copy = open_record(image);
        for (off_t done = 0; done < status.st_size;)
            if (sendfile(copy, file, &done, status.st_size - done) <= 0) abort();
        close(copy);
    }
    note("sync", name, image);
    return 0;
}

int fdatasync(int file) { return fsync(file); }

int unlink(const char *path) {
    int result = unlinkat(AT_FDCWD, path, 0);
    if (!result && live_name(path)) note("unlink", live_name(path), "-");
    return result;
}
