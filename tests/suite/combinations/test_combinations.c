/* Combinations of formats, options and calls: each matches the reference, or is refused as
 * docs/support.md says. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "suite/combinations/judge.h"
#include "suite/combinations/refusals.h"
#include "support/numbers.h"
#include "support/random.h"
#include "support/routes.h"

struct bench {
    struct subject subject;
    uint64_t seed;
    long matched, refused;
};

static struct bench open_bench(void) {
    return (struct bench){.subject = {.context = make_context(device_options()),
                                      .on_device = make_buffer(sizeof(struct image), 0),
                                      .measurement = make_buffer(sizeof(optim_measurement), 0)}};
}

static void close_bench(const struct bench *bench) {
    OK(optim_context_destroy(bench->subject.context));
    release_buffers();
}

/* -- One combination. */

/* Two steps count. The two between them are taken if the options must skip them. */
enum step_kind { FIRST_STEP, FLAGGED_STEP, OVERFLOWING_STEP, SECOND_STEP };

static bool is_taken(const int *of, enum step_kind step) {
    if (step == FLAGGED_STEP)
        return of[SKIP];
    return step != OVERFLOWING_STEP || of[CLIP] || of[CHECK_FINITE] || of[MANAGED_SCALE] ||
           (of[TENSOR_CLIP] && of[CALL] != LINEAR_CALL);
}

static void fill_gradient(const struct settings *settings, enum step_kind step, uint64_t *seed,
                          struct image *image) {
    /* Repeats, and a row that is listed in both steps, in either alone, and in neither. */
    static const int64_t indices[][ROWS] = {{3, 0, 3, 4, 0}, {4, 1, 1, 3, 1}};
    const int64_t width = settings->width;
    memcpy(image->indices, indices[step != FIRST_STEP], sizeof image->indices);
    for (int64_t j = 0; j < width; j++) {
        /* One sign for a column, so that summing repeats cancels nothing. */
        const double size = random_magnitude(seed, -2, 0) * image->loss_scale;
        image->inputs[j] = (float)size;
        for (int64_t row = 0; row < ROWS; row++)
            encode(settings->tensor.grad_dtype, image->grad, row * width + j,
                   size * fabs(random_magnitude(seed, -1, 0)));
    }
    for (int64_t row = 0; row < ROWS; row++)
        image->output_grads[row] = (float)random_magnitude(seed, -1, 0);
    if (step == OVERFLOWING_STEP)
        encode(settings->tensor.grad_dtype, image->grad, ROWS * width - 1, (double)INFINITY);
    image->skip = step == FLAGGED_STEP;
}

/* Gives the library's status, and in `fault` what the judge found, who is told of `judged`. */
static optim_status run(struct bench *bench, const struct choice *asked,
                        const struct choice *judged, const char **fault) {
    const struct settings settings = settings_of(asked);
    const int *of = asked->of;
    struct image image = {.loss_scale = of[OWN_SCALE] || of[MANAGED_SCALE] ? 12 : 1,
                          .multiplier = settings.multiplier};
    for (int64_t i = 0; i < settings.tensor.count; i++) {
        encode(settings.tensor.dtype, image.weights, i, random_magnitude(&bench->seed, -3, 0));
        encode(part_dtype(&settings.tensor, E), image.ema, i,
               decode(settings.tensor.dtype, image.weights, i));
    }

    optim_status status = OPTIM_OK;
    bench->subject.choice = *asked;
    *fault = NULL;
    for (enum step_kind step = FIRST_STEP; step <= SECOND_STEP && !status && !*fault; step++) {
        if (!is_taken(of, step))
            continue;
        optim_report report = {OPTIM_REPORT_INIT};
        fill_gradient(&settings, step, &bench->seed, &image);
        const struct image before = image;
        status = step_image(&bench->subject, &image, &report);
        if (status == OPTIM_OK)
            *fault = fault_in_step(judged, &before, &image, &report);
        else if (step != FIRST_STEP || !same_bytes(&before, &image, sizeof image))
            *fault = "it was refused after something had changed";
        if (of[MANAGED_SCALE])
            image.loss_scale = (float)report.loss_scale;
    }
    OK(optim_destroy(bench->subject.optimizer));
    bench->subject.optimizer = NULL;
    return status;
}

static bool explains(const struct refusal *refusal, optim_status status) {
    return refusal->status == status && strstr(optim_last_error(), refusal->words);
}

static bool is_accepted(struct bench *bench, const struct choice *choice) {
    const char *fault = NULL;
    const optim_status status = run(bench, choice, choice, &fault);
    if (fault)
        fail_at(__FILE__, __LINE__, "%s: %s", describe(choice), fault);
    if (status == OPTIM_OK) {
        if (reasons_against(choice))
            fail_at(__FILE__, __LINE__, "%s: it works, but refusals.c has it", describe(choice));
        bench->matched++;
        return true;
    }
    bench->refused++;
    for (const struct refusal *refusal = refusals; refusal->status; refusal++)
        if (applies(refusal, choice) && explains(refusal, status))
            return false;
    fail_at(__FILE__, __LINE__, "%s: refusals.c lacks %s, %s", describe(choice),
            optim_status_name(status), optim_last_error());
}

/* -- Choosing them. */

/* Gives an axis the first value, from a random one on, that adds no reason for a refusal. */
static void draw_value(struct choice *choice, enum axis axis, uint64_t *seed) {
    const int count = value_count(axis), start = random_below(seed, count);
    const int reasons = reasons_against(choice);
    int fallback = UNCHOSEN;
    for (int i = 0; i < count; i++) {
        choice->of[axis] = (start + i) % count;
        if (!can_be_asked(choice))
            continue;
        if (reasons_against(choice) == reasons)
            return;
        fallback = choice->of[axis];
    }
    EXPECT(fallback != UNCHOSEN);
    choice->of[axis] = fallback;
}

/* An early draw can leave a later axis no good value, so this may take a few attempts. */
static struct choice completed(const struct choice *partial, uint64_t *seed) {
    enum { ATTEMPTS = 8 };
    const int reasons = reasons_against(partial);
    struct choice choice;
    for (int attempt = 0; attempt < (reasons ? 1 : ATTEMPTS); attempt++) {
        choice = *partial;
        for (enum axis axis = CALL; axis < AXES; axis++)
            if (choice.of[axis] == UNCHOSEN)
                draw_value(&choice, axis, seed);
        if (reasons_against(&choice) == reasons)
            break;
    }
    return choice;
}

/* Sets of axes, a bit for each. */
#define AXES_FROM(first, last) ((2U << (last)) - (1U << (first)))
#define ROUTE_AXES AXES_FROM(CALL, WIDTH)
#define FORMAT_AXES AXES_FROM(WEIGHT_TYPE, MOMENT2)
#define RULE_AXES AXES_FROM(AMSGRAD, LR_SCALE)
#define OPTION_AXES AXES_FROM(SKIP, MANAGED_SCALE)

static struct choice first_of(unsigned axes) {
    struct choice choice = open_choice();
    for (enum axis axis = CALL; axis < AXES; axis++)
        if (axes >> axis & 1)
            choice.of[axis] = 0;
    return choice;
}

/* Counts through all values of these axes. False after the last. */
static bool advance(struct choice *choice, unsigned axes) {
    for (enum axis axis = CALL; axis < AXES; axis++) {
        if (!(axes >> axis & 1))
            continue;
        if (++choice->of[axis] < value_count(axis))
            return true;
        choice->of[axis] = 0;
    }
    return false;
}

/* Every combination of these axes, with the others drawn. */
static void sweep(struct bench *bench, unsigned axes) {
    struct choice partial = first_of(axes);
    do {
        if (!can_be_asked(&partial))
            continue;
        const struct choice choice = completed(&partial, &bench->seed);
        is_accepted(bench, &choice);
    } while (advance(&partial, axes));
}

Test(combinations, of_all_formats) {
    struct bench bench = open_bench();
    sweep(&bench, FORMAT_AXES);
    /* Nine kinds of weights, three of gradients, six of m and five of v; f64 with m or without.
     */
    EXPECT(bench.matched == 9 * 3 * 6 * 5 + 2);
    close_bench(&bench);
}

/* One run that works covers many pairs, which need no run of their own. */
Test(combinations, of_any_two_choices) {
    static unsigned covered[AXES][LINEAR_CALL + 1][AXES];
    struct bench bench = open_bench();
    for (enum axis a = CALL; a < BACKEND; a++) {
        for (enum axis b = a + 1; b < BACKEND; b++) {
            struct choice pair = first_of(1U << a | 1U << b);
            do {
                if (!can_be_asked(&pair) || covered[a][pair.of[a]][b] >> pair.of[b] & 1)
                    continue;
                const struct choice choice = completed(&pair, &bench.seed);
                const bool works = is_accepted(&bench, &choice);
                for (int i = 0; works && i < AXES * AXES; i++)
                    covered[i / AXES][choice.of[i / AXES]][i % AXES] |= 1U << choice.of[i % AXES];
            } while (advance(&pair, 1U << a | 1U << b));
        }
    }
    close_bench(&bench);
}

/* The refusals that take more than two choices all lie here. */
Test(combinations, of_every_route_with_8_bit_moments) {
    struct bench bench = open_bench();
    for (int kind = 0; kind < 3; kind++) {
        struct choice partial = first_of(ROUTE_AXES | FORMAT_AXES);
        partial.of[kind == 0 ? MOMENT1 : MOMENT2] = OPTIM_FORMAT_8BIT - 1;
        partial.of[AMSGRAD] = kind == 2;
        do {
            if (!can_be_asked(&partial))
                continue;
            const struct choice choice = completed(&partial, &bench.seed);
            is_accepted(&bench, &choice);
        } while (advance(&partial, ROUTE_AXES));
    }
    close_bench(&bench);
}

static const char *verdict(struct bench *bench, const struct choice *partial) {
    if (!can_be_asked(partial))
        return "-";
    const struct choice choice = completed(partial, &bench->seed);
    return is_accepted(bench, &choice) ? "yes" : "no";
}

static void check_row(struct bench *bench, enum axis axis, int value) {
    for (int call = DENSE_CALL; call <= LINEAR_CALL; call++) {
        struct choice column = open_choice();
        column.of[CALL] = call;
        struct choice cell = column;
        cell.of[axis] = value;
        if (cell.of[BACKEND] != column.of[BACKEND])
            continue;
        const char *found = verdict(bench, &cell);
        cr_assert(strcmp(found, support_for(&cell)) == 0, "%s: the table has '%s' for '%s'",
                  describe(&cell), support_for(&cell), found);
    }
}

Test(combinations, in_the_table_of_calls_are_as_it_says) {
    struct bench bench = open_bench();
    for (const struct feature *feature = features; feature->axis != AXES; feature++)
        for (int value = feature->first; value <= feature->last; value++)
            check_row(&bench, feature->axis, value);
    close_bench(&bench);
}

Test(combinations, are_judged_so_closely_that_any_wrong_option_shows_in_the_coarsest_formats) {
    static const enum axis options[] = {AMSGRAD,     DECAY,    MAXIMIZE,    EPS_FIRST,
                                        UNCORRECTED, NO_BETA1, MULTIPLIER,  ZERO_GRAD,
                                        LR_SCALE,    CLIP,     TENSOR_CLIP, AVERAGE};
    struct bench bench = open_bench();
    struct choice plain = first_of(AXES_FROM(CALL, OFFLOAD));
    plain.of[CALL] = STEP_CALL;
    plain.of[STATE] = LIBRARYS_STATE;
    plain.of[WEIGHT_TYPE] = OPTIM_BF16 - 1;
    plain.of[MASTER] = OPTIM_MASTER_STOCHASTIC - 1;
    plain.of[MOMENT1] = plain.of[MOMENT2] = OPTIM_FORMAT_8BIT - 1;
    EXPECT(is_accepted(&bench, &plain));
    for (int i = 0; i < LENGTH(options); i++) {
        struct choice other = plain;
        const char *fault = NULL;
        other.of[options[i]] = value_count(options[i]) - 1;
        set_scene("%s", describe(&other));
        EXPECT(run(&bench, &other, &plain, &fault) == OPTIM_OK && fault);
    }
    close_bench(&bench);
}

static void sweep_in_full(unsigned axes) {
    if (!getenv("OPTIM_TEST_ALL_COMBINATIONS"))
        cr_skip_test("this is slow: run make test-combinations");
#ifndef _WIN32
    alarm(0); /* under the emulator, a sweep outlasts the built-in runner's limit */
#endif
    struct bench bench = open_bench();
    sweep(&bench, axes);
    printf("%ld match the reference, and %ld are refused\n", bench.matched, bench.refused);
    fflush(stdout);
    close_bench(&bench);
}

Test(all_combinations, of_routes_and_formats) {
    sweep_in_full(ROUTE_AXES | FORMAT_AXES);
}

Test(all_combinations, of_routes_and_rules) {
    sweep_in_full(ROUTE_AXES | RULE_AXES);
}

Test(all_combinations, of_routes_and_step_options) {
    sweep_in_full(ROUTE_AXES | OPTION_AXES);
}

Test(all_combinations, of_formats_and_rules) {
    sweep_in_full(FORMAT_AXES | RULE_AXES);
}

Test(all_combinations, of_formats_and_step_options) {
    sweep_in_full(FORMAT_AXES | OPTION_AXES);
}

Test(all_combinations, of_rules_and_step_options) {
    sweep_in_full(RULE_AXES | OPTION_AXES);
}
