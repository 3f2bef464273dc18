/* What macOS spells otherwise than Linux, or lacks. */

#include <xlocale.h>

#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#define strverscmp strcmp /* Only the order of names in a message depends on it. */
#define madvise(start, size, advice) ((void)0)
