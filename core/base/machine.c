#include "core/base/machine.h"

#include "core/base/checked.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* A number from the first line of a kernel's file, counting from 0. It is 0 where the file is
 * missing or says "max". */
static uint64_t number_in(const char *path, int position) {
    char line[256] = "";
    FILE *stream = fopen(path, "re");
    if (!stream) {
        return 0;
    }
    char *next = fgets(line, sizeof line, stream);
    fclose(stream);
    uint64_t number = 0;
    for (; next && position >= 0; position--) {
        number = strtoull(next, &next, 10);
    }
    return number;
}

int qt_usable_cpus(void) {
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    int64_t cpus = is_known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t quota = (int64_t)number_in("/sys/fs/cgroup/cpu.max", 0);
    int64_t period = (int64_t)number_in("/sys/fs/cgroup/cpu.max", 1);
    return (int)(quota && period ? QT_MIN(cpus, qt_divide_up(quota, period)) : cpus);
}

uint64_t qt_usable_memory(void) {
    struct sysinfo machine;
    if (sysinfo(&machine) != 0) {
        return UINT64_MAX;
    }
    uint64_t memory = (uint64_t)machine.totalram * machine.mem_unit;
    uint64_t quota = number_in("/sys/fs/cgroup/memory.max", 0);
    return (quota ? QT_MIN(memory, quota) : memory) +
           (uint64_t)machine.totalswap * machine.mem_unit;
}

uint64_t qt_mapped_memory(void) {
    return number_in("/proc/self/statm", 5) * (uint64_t)sysconf(_SC_PAGESIZE);
}
