#!/bin/sh
# dist.sh VERSION FOLDER  writes FOLDER/qtool-VERSION.tar.gz from the files that git tracks. Their
# list goes in as MANIFEST, from which an unpacked tarball makes the same tarball again.
set -eu

name=qtool-$1
time=$(packaging/source-date.sh)
mkdir -p "$2"
work=$(mktemp -d "$2/dist.XXXXXX")
trap 'rm -rf "$work"' EXIT

if [ -e .git ]; then
    git -c core.quotePath=false ls-files >"$work/MANIFEST"
elif [ -e MANIFEST ]; then
    cp MANIFEST "$work"
else
    echo "make dist needs a git clone, or a tarball that it made." >&2
    exit 1
fi
tar --create --file "$work/source.tar" --format=ustar --transform "s,^,$name/,S" \
    --mtime "@$time" --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX --hard-dereference \
    --verbatim-files-from --files-from "$work/MANIFEST" --directory "$work" MANIFEST
gzip -9n "$work/source.tar"
mv "$work/source.tar.gz" "$2/$name.tar.gz"
echo "Wrote $2/$name.tar.gz"
