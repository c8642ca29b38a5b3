#!/bin/sh
# libraries.sh BINARY FOLDER [ARCHIVE]  copies the shared libraries that the binary loads to
# FOLDER/libraries, and writes FOLDER/LICENSES for them and for an archive that was linked in. Only
# dpkg can tell their licences, so without it none is copied.
set -eu

rm -rf "$2/libraries" "$2/LICENSES"
# Every system has those of glibc and GCC, and an ONNX Runtime may need newer ones than ours.
libraries=$(ldd "$1" | awk '$3 ~ /^\// && $1 !~ /^(lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)\.so|.*ld-linux)/ { print $3 }')
if echo "$libraries" | grep -q /libjbig; then
    echo "The wheel will need this system's libraries, since libjbig is under the GPL." >&2
elif licenses=$(echo "$libraries" "${3-}" | packaging/licenses.sh); then
    printf '%s\n' "$licenses" >"$2/LICENSES"
    mkdir "$2/libraries"
    echo "$libraries" | xargs cp --dereference --target-directory "$2/libraries"
    exit
else
    echo "The wheel will need this system's libraries, since not all are Debian packages." >&2
fi
[ -z "${3-}" ] || echo "$3" | packaging/licenses.sh >"$2/LICENSES"
