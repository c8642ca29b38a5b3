#ifndef QT_BASE_VERSION_H
#define QT_BASE_VERSION_H

#define QT_VERSION "0.3.0"

#endif
