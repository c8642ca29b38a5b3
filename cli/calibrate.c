/* qtool calibrate */
#include "cli/commands.h"
#include "cli/load.h"
#include "core/base/checked.h"
#include "core/base/log.h"
#include "core/base/output.h"
#include "core/calib/job.h"

#include <inttypes.h>
#include <signal.h>
#include <time.h>

static const int stopping_signals[] = {SIGINT, SIGTERM, SIGHUP};
static struct sigaction usual_actions[QT_LENGTH(stopping_signals)];
static atomic_int received_signal;
static atomic_llong received_at;

static void restore_signals(void) {
    for (size_t index = 0; index < QT_LENGTH(stopping_signals); index++) {
        sigaction(stopping_signals[index], &usual_actions[index], NULL);
    }
}

/* The first signal asks for a checkpoint, and a later one stops the process at once. One that comes
 * hard on the first is an echo: timeout, for one, signals both the process and its group. */
static void on_signal(int number) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long milliseconds = now.tv_sec * 1000LL + now.tv_nsec / 1000000;
    long long first = 0;
    if (atomic_compare_exchange_strong(&received_at, &first, milliseconds)) {
        received_signal = number;
    } else if (milliseconds - first > 1000) {
        restore_signals();
        raise(number);
    }
}

static void catch_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t index = 0; index < QT_LENGTH(stopping_signals); index++) {
        sigaction(stopping_signals[index], NULL, &usual_actions[index]);
        if (usual_actions[index].sa_handler != SIG_IGN) {
            sigaction(stopping_signals[index], &action, NULL);
        }
    }
}

static void print_summary(qt_arena *arena, const cli_arguments *arguments,
                          const qt_calibration_summary *summary) {
    printf("Wrote %s: %zu values on %zu feed%s", qt_printable(arena, arguments->output),
           summary->values, summary->feeds, summary->feeds == 1 ? "" : "s");
    if (arguments->shard) {
        printf(" of shard %" PRIu64 "/%" PRIu64, arguments->shard, arguments->shard_count);
    }
    if (summary->resumed_feeds) {
        printf(", %zu from the checkpoint", summary->resumed_feeds);
    }
    printf(", %zu kept\n", summary->kept_feeds);
}

qt_status cli_calibrate(qt_arena *arena, const cli_arguments *arguments, qt_error *error) {
    QT_TRY(qt_output_check(arguments->output, error));
    qt_model *model = NULL;
    const qt_qconfig *qconfig = NULL;
    QT_TRY(cli_load_prepared(arena, arguments, &model, &qconfig, error));
    qt_calibration_job job = {.model = model,
                              .options = qconfig->calibration,
                              .data = cli_data_request(arguments, qconfig, arguments->data),
                              .path = arguments->output,
                              .resume = arguments->resume,
                              .interruption = &received_signal};
    job.data.shard = arguments->shard;
    job.data.shard_count = arguments->shard_count;
    job.data.max_feeds = arguments->max_feeds;

    qt_calibration_summary summary = {0};
    catch_signals();
    qt_status status = qt_calibrate_to_file(arena, &job, &summary, error);
    restore_signals();
    if (received_signal) {
        if (status != QT_OK) {
            qt_log_error("%s", error->message);
        }
        raise(received_signal); /* so that a shell or scheduler sees why the process ended */
    }
    if (status == QT_OK && qt_log_verbosity() > QT_QUIET) {
        print_summary(arena, arguments, &summary);
    }
    return status;
}
