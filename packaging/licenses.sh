#!/bin/sh
# licenses.sh [SOURCE] <LIBRARIES  prints qtool's licence, those of the installed packages that own
# the files listed on standard input, and that of the unpacked source package SOURCE.
set -eu

heading() {
    printf '\n======== %s ========\n\n' "$1"
}

# dpkg knows some files under /lib and others under /usr/lib, which are one folder.
owners=$(xargs realpath | sed -e 's,^/usr,,' -e 's,^,*,' | xargs dpkg-query --search)
packages=$(echo "$owners" | cut -d: -f1 | sort -u)

notices=$(
    for source in "$@"; do
        heading "$(dpkg-parsechangelog -l "$source/debian/changelog" -S Source) \
$(dpkg-parsechangelog -l "$source/debian/changelog" -S Version)"
        cat "$source/debian/copyright"
    done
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
