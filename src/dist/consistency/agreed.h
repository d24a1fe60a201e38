/* The signatures of the calls that the ranks have compared in full. All ranks add the same ones at
 * the same times, so all know whether the others will wait. */
#ifndef DIST_CONSISTENCY_AGREED_H
#define DIST_CONSISTENCY_AGREED_H

#include <stdbool.h>
#include <stdint.h>

/* With one more, it starts afresh. */
enum { MOST_AGREED_SIGNATURES = 4096, AGREED_PLACES = 2 * MOST_AGREED_SIGNATURES };

struct agreed_signatures {
    uint64_t *places; /* zeroed at first */
    int32_t count;
};

bool is_agreed(const struct agreed_signatures *agreed, uint64_t signature);
void note_agreed(struct agreed_signatures *agreed, uint64_t signature);

#endif
