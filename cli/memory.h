/* How much memory the process may take, and what happens when there is no more. */
#ifndef QT_CLI_MEMORY_H
#define QT_CLI_MEMORY_H

#include <stdint.h>

/* Call first of all. */
void cli_set_up_memory(void);

/* For --max-memory. Call once the number of threads is settled. */
void cli_cap_memory(uint64_t bytes);

#endif
