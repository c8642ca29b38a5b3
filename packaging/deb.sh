#!/bin/sh
# deb.sh VERSION FOLDER  packs FOLDER/qtool, with all that `make install` installs, as a .deb there.
set -eu
umask 022

version=$1
folder=$(realpath "$2")
architecture=$(dpkg --print-architecture)
SOURCE_DATE_EPOCH=$(packaging/source-date.sh)
export SOURCE_DATE_EPOCH
work=$(mktemp -d "$folder/deb.XXXXXX")
trap 'rm -rf "$work"' EXIT
# dpkg-shlibdeps expects the layout of a source package.
root=$work/debian/qtool
docs=$root/usr/share/doc/qtool

DESTDIR=$root PREFIX=/usr packaging/install.sh "$folder/qtool"
strip --remove-section=.comment --remove-section=.note "$root/usr/bin/qtool"
cp "$docs/LICENSE" "$docs/copyright"
cat >"$docs/changelog" <<END
qtool ($version) unstable; urgency=medium

  * Version $version. The repository's history lists the changes.

 -- $MAINTAINER  $(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")
END
gzip -9n "$docs/changelog" "$root"/usr/share/man/man?/*

mkdir "$root/DEBIAN"
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O debian/qtool/usr/bin/qtool)
cd "$root"
find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums
cat >DEBIAN/control <<END
Package: qtool
Version: $version
Architecture: $architecture
Maintainer: $MAINTAINER
Installed-Size: $(find usr -type f -printf '%s\n' | awk '{ sum += int($1 / 1024) + 1 } END { print sum }')
Depends: ${depends#shlibs:Depends=}
Section: science
Priority: optional
Description: post-training quantizer for ONNX models
 qtool takes a float model as its exporter wrote it, runs samples through its
 own interpreter, and writes a quantized model with a report on every layer.
 It needs no Python, and writes the same bytes on every run.
END
find . -exec touch --date "@$SOURCE_DATE_EPOCH" {} +
dpkg-deb --root-owner-group -Zxz --build . "$folder/qtool_${version}_$architecture.deb"
