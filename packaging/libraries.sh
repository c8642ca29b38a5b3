#!/bin/sh
# libraries.sh BINARY FOLDER  copies the shared libraries that the binary loads to FOLDER/libraries,
# and writes FOLDER/LICENSES. Only dpkg can tell their licences, so without it none is copied.
set -eu

rm -rf "$2/libraries" "$2/LICENSES"
# Every system has those of glibc and GCC, and an ONNX Runtime may need newer ones than ours.
libraries=$(ldd "$1" | awk '$3 ~ /^\// && $1 !~ /^(lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)\.so|.*ld-linux)/ { print $3 }')
if licenses=$(echo "$libraries" | packaging/licenses.sh); then
    printf '%s\n' "$licenses" >"$2/LICENSES"
    mkdir "$2/libraries"
    echo "$libraries" | xargs cp --dereference --target-directory "$2/libraries"
else
    echo "The wheel will need this system's libraries, since not all are Debian packages." >&2
fi
