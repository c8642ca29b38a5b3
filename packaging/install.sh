#!/bin/sh
# install.sh BINARY    installs it, with all that goes with it, under $DESTDIR$PREFIX
# install.sh --remove  removes them again
set -eu

# Only bash expands the tilde in `make install PREFIX=~/.local`.
case $PREFIX in \~ | \~/*) PREFIX=$HOME${PREFIX#\~} ;; esac
root=${DESTDIR:-}$PREFIX
# Debian's zsh searches site-functions under /usr/local only.
zsh_functions=site-functions
if [ "${PREFIX%/}" = /usr ] && [ -e /etc/debian_version ]; then
    zsh_functions=vendor-completions
fi

if [ "$1" = --remove ]; then
    place() { rm -f -- "$root/$3"; }
else
    place() { install -D -T -m "$1" -- "$2" "$root/$3"; }
fi

place 755 "$1" bin/qtool
place 644 man/qtool.1 share/man/man1/qtool.1
place 644 man/qtool-qconfig.5 share/man/man5/qtool-qconfig.5
place 644 completions/qtool.bash share/bash-completion/completions/qtool
place 644 completions/qtool.zsh "share/zsh/$zsh_functions/_qtool"
place 644 configs/qconfig.schema.json share/qtool/qconfig.schema.json
find README.md LICENSE docs -type f | while read -r file; do
    place 644 "$file" "share/doc/qtool/$file"
done

if [ "$1" = --remove ]; then
    # With any page that only an earlier version had.
    rm -rf -- "$root/share/qtool" "$root/share/doc/qtool"
fi
