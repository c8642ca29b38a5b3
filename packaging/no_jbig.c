/* Linked before libtiff.a, this keeps out its JBIG codec and so libjbig, which is under the GPL.
 * libtiff then fails to read such a file's pixels. */
#include <tiffio.h>

int TIFFInitJBIG(TIFF *tiff, int scheme);

int TIFFInitJBIG(TIFF *tiff, int scheme) {
    (void)tiff, (void)scheme;
    return 1;
}
