#!/bin/sh
# licenses.sh INPUTS SOURCE  prints the licences of a static binary: qtool's, those of the installed
# packages that own the files listed in INPUTS, and that of the unpacked source package SOURCE.
set -eu

heading() {
    printf '\n======== %s ========\n\n' "$1"
}

# Some linkers name an archive's member after it, in brackets.
owners=$(sed -n 's,^\(/\(usr\|lib\)[^(]*\.[ao]\)\((.*\)\?$,\1,p' "$1" | sort -u |
    xargs realpath | grep -vF "$(realpath "$(dirname "$1")")/" | xargs dpkg-query --search)
packages=$(echo "$owners" | cut -d: -f1 | sort -u)

notices=$(
    heading "$(dpkg-parsechangelog -l "$2/debian/changelog" -S Source) \
$(dpkg-parsechangelog -l "$2/debian/changelog" -S Version)"
    cat "$2/debian/copyright"
    for package in $packages; do
        heading "$(dpkg-query -W -f '${source:Package} ${source:Version}\n' "$package" | head -n 1)"
        cat "/usr/share/doc/$package/copyright"
    done
)

echo "This qtool holds code of the source packages below, named with their versions."
echo "It is based in part on the work of the Independent JPEG Group."
heading qtool
cat LICENSE
printf '%s\n' "$notices"
# The notices only point to the licences that every Debian system has.
for license in /usr/share/common-licenses/*; do
    if printf '%s\n' "$notices" | grep -qE "$license([^-.[:alnum:]]|\.?$|\. )"; then
        heading "$license"
        cat "$license"
    fi
done
