#!/bin/sh
# fetch-source.sh PACKAGE FOLDER  unpacks the source of an installed Debian or Ubuntu package, with
# the distribution's patches. apt fetches and verifies it, from a private copy of the system's
# sources with `deb` turned into `deb-src`, so this needs no root and changes nothing in /etc.
set -eu

source=$(dpkg-query -W -f '${source:Package}' "$1")
version=$(dpkg-query -W -f '${source:Version}' "$1")
folder=$(realpath -m "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/sources" "$work/lists/partial" "$work/download"
cd "$work/download"
# Run by root, apt downloads as a user of its own.
if [ "$(id -u)" = 0 ]; then
    chmod 755 "$work"
    chown _apt .
fi

list='' parts=''
eval "$(apt-config shell list Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
for file in "$list" "$parts"*.list "$parts"*.sources; do
    [ -f "$file" ] || continue
    sed -E -e '/^\s*deb-src\s/d' -e 's/^\s*deb\s/deb-src /' -e 's/^Types:.*/Types: deb-src/I' \
        "$file" >"$work/sources/${file##*/}"
done

private_apt() {
    apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$work/sources" \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" "$@"
}
# A third party's repository may well have no sources.
private_apt update || true
# The archive drops a version once it has an update for it.
private_apt source --download-only --only-source "$source=$version" ||
    private_apt source --download-only --only-source "$source"

dpkg-source --no-check --extract ./*.dsc "$work/unpacked" >/dev/null
rm -rf "$folder"
mkdir -p "$(dirname "$folder")"
mv "$work/unpacked" "$folder"
