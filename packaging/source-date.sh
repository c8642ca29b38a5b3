#!/bin/sh
# Prints the time, in seconds, that packages give their files so as to be the same on every run.
set -eu

if [ -n "${SOURCE_DATE_EPOCH:-}" ]; then
    echo "$SOURCE_DATE_EPOCH"
elif [ -e .git ]; then
    git log -1 --no-show-signature --format=%ct
else
    # An unpacked tarball has the time of its commit on every file.
    stat -c %Y LICENSE
fi
