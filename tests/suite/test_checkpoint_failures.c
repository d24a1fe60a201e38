/* Damaged checkpoints, and reads, writes and allocations that fail. */
#include "support/checkpoints.h"

/* A tape of one run, and another run that could load it. */
struct fixture {
    struct allocations allocations;
    struct run run;
    struct tape tape;
    uint64_t saved, before; /* fingerprints */
};

static void set_up(struct fixture *fixture, int from, int to, int64_t count) {
    struct run saved = begin_run(NULL, &storages[from], count);
    *fixture = (struct fixture){0};
    advance(&saved, 0, 2);
    OK(SAVE(saved.optimizer, &fixture->tape, .weights = true));
    fixture->saved = fingerprint(saved.optimizer);
    fixture->run = begin_run(counting_context(&fixture->allocations), &storages[to], count);
    advance(&fixture->run, 4, 5);
    fixture->before = fingerprint(fixture->run.optimizer);
}

static void tear_down(struct fixture *fixture) {
    release_buffers();
    EXPECT(fixture->allocations.bytes == 0);
}

static optim_status load(struct fixture *fixture) {
    return LOAD(fixture->run.optimizer, &fixture->tape, .weights = true);
}

static void write_file(struct tape *tape, const char *header, const float data[3]) {
    const uint64_t length = strlen(header);
    memcpy(tape->bytes, &length, 8);
    memcpy(tape->bytes + 8, header, length);
    memcpy(tape->bytes + 8 + length, data, sizeof(float[3]));
    tape->length = 8 + length + sizeof(float[3]);
}

TEST(checkpoint, every_truncation_and_every_flipped_byte_is_refused) {
    struct fixture fixture;
    set_up(&fixture, 0, 0, 2);
    struct tape *tape = &fixture.tape;
    const size_t length = tape->length;
    const size_t crc_start = 8 + strlen("{\"__metadata__\":{\"liboptim.header_crc32\":\"");
    for (tape->length = 0; tape->length < length; tape->length++)
        REFUSED(load(&fixture), OPTIM_ERROR_BAD_FILE, "truncated");
    for (size_t i = 0; i < length; i++) {
        const char sound = tape->bytes[i];
        const int flips[] = {1, 1 << (1 + i % 7)};
        for (int f = 0; f < LENGTH(flips); f++) {
            const bool is_same_digit = flips[f] == 'a' - 'A' && i - crc_start < 8 && sound >= 'a';
            if (is_same_digit)
                continue;
            set_scene("byte %zu ^ %d", i, flips[f]);
            tape->bytes[i] = (char)(sound ^ flips[f]);
            const optim_status status = load(&fixture);
            EXPECT(status == OPTIM_ERROR_BAD_FILE ||
                   (status == OPTIM_ERROR_UNSUPPORTED && sound == '3'));
        }
        tape->bytes[i] = sound;
    }
    tape->bytes[length - 1] ^= 1;
    REFUSED(load(&fixture), OPTIM_ERROR_BAD_FILE, "\"w.exp_avg_sq\" is damaged");
    char *version = memmem(tape->bytes, length, "version\":\"3", 11);
    EXPECT(version);
    version[10] = '4';
    REFUSED(load(&fixture), OPTIM_ERROR_UNSUPPORTED, "version 4, which is newer");
    EXPECT(fingerprint(fixture.run.optimizer) == fixture.before);
    tear_down(&fixture);
}

#define ENTRY(name, dtype, shape, begin, end)                                                      \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" #begin        \
    "," #end "]}"
#define M_AND_V ENTRY("w.exp_avg", "F16", "2", 0, 4) "," ENTRY("w.exp_avg_sq", "F16", "2", 4, 8)

TEST(checkpoint, a_bad_header_gets_a_message_with_the_cause) {
    /* The data is 12 bytes, and ends with the float 1.5. */
    static const char *const cases[][2] = {
        {"[1]", "not a safetensors file"},
        {"{}", "too long"},
        {"{} x", "nothing more"},
        {"{\"a\":{\"shape\":[[[[1]]]]}}", "a whole number"},
        {"{\"__metadata__\":{\"a\":{}}}", "a string"},
        {"{\"\\ud83d\":{}}", "escapes"},
        {"{\"a\":{\"b\":[01]}}", "expected ]"},
        {"{\"a\":{\"b\":1.}}", "a value"},
        {"{\"a\":{\"shape\":[],\"shape\":[]}}", "a repeated field"},
        {"{" ENTRY("w", "F16", "2", 0, 4) "," ENTRY("v", "F32", "2", 4, 12) "}",
         "its state is missing from the file, which has no entry \"w.exp_avg\""},
        {"{" ENTRY("w.step", "I32", "", 8, 12) "," ENTRY("w.exp_avg", "F32", "2", 0, 8) "}",
         "the entry \"w.exp_avg_sq\""},
        {"{\"\xff\":{}}", "UTF-8"},
        {"{\"\\ud83d\\ude00\\u00e9\\/\":{}}", "\"\xf0\x9f\x98\x80\xc3\xa9/\" lacks dtype"},
        {"{" ENTRY("a", "F32", "4294967296,4294967296", 0, 12) "}", "overflows"},
        {"{" ENTRY("a", "F32", "2", 0, 12) "}", "do not fit"},
        {"{" ENTRY("a", "F32", "2", 4, 12) "}", "gap"},
        {"{" ENTRY("a", "F32", "2", 0, 8) "," ENTRY("b", "F32", "2", 4, 12) "}", "overlaps"},
        {"{" ENTRY("a", "F32", "2", 0, 8) "," ENTRY("\\u0061", "F32", "", 8, 12) "}", "twice"},
        {"{\"__metadata__\":null," ENTRY("a", "F8_E4M3", "12", 0, 12) "}", "missing"},
        {"{" M_AND_V "," ENTRY("w.step", "F32", "", 8, 12) "}", "\"w.step\" is not a whole number"},
        {"{" M_AND_V "," ENTRY("w.step", "U32", "", 8, 12) "}", "cannot be of dtype \"U32\""},
        {"{" M_AND_V "," ENTRY("w.step", "F16", "2", 8, 12) "}", "has 2 elements"}};
    struct fixture fixture;
    set_up(&fixture, 0, 0, 2);
    for (int i = 0; i < LENGTH(cases); i++) {
        write_file(&fixture.tape, cases[i][0], (float[]){0, 0, 1.5F});
        set_scene("%s", cases[i][0]);
        EXPECT(LOAD(fixture.run.optimizer, &fixture.tape, .weights = false) != OPTIM_OK);
        cr_assert(strstr(optim_last_error(), cases[i][1]), "%s: %s", cases[i][0],
                  optim_last_error());
    }
    fixture.tape.bytes[4] = 1;
    REFUSED(load(&fixture), OPTIM_ERROR_BAD_FILE, "the limit is 100000000");
    memcpy(fixture.tape.bytes, "Some old text", 14);
    REFUSED(load(&fixture), OPTIM_ERROR_BAD_FILE, "not a safetensors file");
    memcpy(fixture.tape.bytes, "PK\3\4\0\0\0\0", 9);
    REFUSED(load(&fixture), OPTIM_ERROR_BAD_FILE, "torch.save");
    EXPECT(fingerprint(fixture.run.optimizer) == fixture.before);
    tear_down(&fixture);
}

#define UNUSED_STATE ENTRY("other", "F32", "2", 0, 8) ","
#define STEP_FIELDS "\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[8,12]"

/* A step count of 0 stands for a parameter that has had no gradient. */
TEST(checkpoint, headers_that_safetensors_reads_are_read) {
    static const char *const headers[] = {
        " \n\t{" UNUSED_STATE "\"w.step\":{" STEP_FIELDS "}} ",
        "{" UNUSED_STATE "\"w.step\":{\"new\":[{\"a\":-1.5e+3},null,true,\"}\"]," STEP_FIELDS "}}",
        "{\"__metadata__\":{\"note\":\"a\\u0000b\"}," UNUSED_STATE "\"w.step\":{" STEP_FIELDS "}}"};
    for (int i = 0; i < LENGTH(headers); i++) {
        struct fixture fixture;
        set_up(&fixture, 0, 0, 2);
        write_file(&fixture.tape, headers[i], (float[]){1, 2, 0});
        OK(LOAD(fixture.run.optimizer, &fixture.tape, .weights = false));
        const optim_tensor tensor = described(fixture.run.optimizer, 0);
        EXPECT(steps_of(&tensor) == 0);
        ALL_NEAR(&tensor, V, 0, 0);
        tear_down(&fixture);
    }
}

static bool change_weights(void *tensor, const void *bytes, size_t count) {
    (void)bytes, (void)count;
    fill(tensor, P, 7);
    return true;
}

TEST(checkpoint, a_buffer_that_changes_after_its_checksum_went_to_a_callback_is_an_error) {
    struct run run = begin_run(NULL, &storages[0], 2);
    const optim_io io = {OPTIM_IO_INIT, .user = &run.tensor, .write = change_weights};
    REFUSED(optim_save(run.optimizer, &SAVING(.io = &io, .weights = true)), OPTIM_ERROR_INVALID,
            "\"w\": its data changed during the save");
}

TEST(checkpoint, a_failed_read_changes_nothing_or_blocks_steps_until_a_load_succeeds) {
    for (int from = 4; from <= 5; from++) {
        struct fixture fixture;
        set_up(&fixture, from, 5, 20);
        optim_optimizer *optimizer = fixture.run.optimizer;
        int harmless = 0, blocking = 0;
        optim_status status;
        for (fixture.tape.failing_call = 1; (status = load(&fixture)) != OPTIM_OK;
             fixture.tape.failing_call++) {
            EXPECT(strstr(optim_last_error(), "read callback failed"));
            if (status == OPTIM_ERROR_IO) {
                EXPECT(blocking == 0 && fingerprint(optimizer) == fixture.before);
                harmless++;
                continue;
            }
            blocking++;
            EXPECT(status == OPTIM_ERROR_PARTLY_LOADED);
            REFUSED(LOAD(optimizer, &(struct tape){0}, .weights = true), OPTIM_ERROR_BAD_FILE, "");
            REFUSED(optim_step(optimizer), status, "load a checkpoint again");
            REFUSED(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, NULL), status, "");
            REFUSED(optim_finish(optimizer), status, "");
            if (!tests_a_gpu())
                REFUSED(optim_apply_linear(optimizer, 0, &(optim_linear){OPTIM_LINEAR_INIT}),
                        status, "");
            REFUSED(SAVE(optimizer, &(struct tape){0}, .weights = true), status, "");
        }
        EXPECT(harmless > 4 && blocking >= 4);
        EXPECT(from != 5 || fingerprint(optimizer) == fixture.saved);
        OK(optim_step(optimizer));
        tear_down(&fixture);
    }
}

TEST(checkpoint, a_save_survives_each_write_and_allocation_failing) {
    struct fixture fixture;
    set_up(&fixture, 5, 5, 120000); /* so that the data takes several writes */
    struct allocations *allocations = &fixture.allocations;
    struct tape *tape = &fixture.tape;
    const int64_t held = allocations->bytes, earlier = allocations->calls;
    OK(SAVE(fixture.run.optimizer, tape, .weights = true));
    const int64_t allocation_count = allocations->calls - earlier;
    const int write_count = tape->calls;
    EXPECT(allocation_count > 4 && write_count > 4);
    for (int n = 1; n <= allocation_count; n++) {
        allocations->failing_call = allocations->calls + n;
        REFUSED(SAVE(fixture.run.optimizer, tape, .weights = true), OPTIM_ERROR_OUT_OF_MEMORY, "");
    }
    for (tape->failing_call = 1; tape->failing_call <= write_count; tape->failing_call++)
        REFUSED(SAVE(fixture.run.optimizer, tape, .weights = true), OPTIM_ERROR_IO,
                "write callback");
    EXPECT(allocations->bytes == held && fingerprint(fixture.run.optimizer) == fixture.before);
    tear_down(&fixture);
}

/* Tables keep any room that they have gained. A leak shows when the optimizer is destroyed. */
static int64_t state_bytes_of(const optim_optimizer *optimizer) {
    return memory_of(optimizer).total - memory_of(optimizer).overhead;
}

TEST(checkpoint, a_load_that_must_allocate_state_survives_each_allocation_failing) {
    struct fixture fixture;
    set_up(&fixture, 5, 5, 20);
    struct run saved = begin_run(NULL, &storages[5], 20);
    optim_optimizer *optimizer = fixture.run.optimizer;
    for (int i = 0; i < 2; i++) {
        optim_tensor tensor =
            named(NULL, (struct spec){.count = 5, .moment2_format = OPTIM_FORMAT_8BIT});
        OK(optim_add(saved.optimizer, &tensor, NULL));
        tensor.frozen = true;
        OK(optim_add(optimizer, &tensor, NULL));
    }
    advance(&saved, 0, 1);
    OK(SAVE(saved.optimizer, &fixture.tape, .weights = true));
    OK(optim_prepare(optimizer));
    const uint64_t before = fingerprint(optimizer);
    const int64_t held = state_bytes_of(optimizer);
    optim_status status = OPTIM_ERROR_OUT_OF_MEMORY;
    int n = 0;
    while (status == OPTIM_ERROR_OUT_OF_MEMORY) {
        EXPECT(state_bytes_of(optimizer) == held && fingerprint(optimizer) == before);
        fixture.allocations.failing_call = fixture.allocations.calls + ++n;
        status = load(&fixture);
    }
    EXPECT(status == OPTIM_OK && n > 8 && fingerprint(optimizer) == fingerprint(saved.optimizer));
    tear_down(&fixture);
}

TEST(checkpoint, the_memory_that_it_takes_does_not_grow_with_the_state) {
    int64_t extra[2];
    for (int large = 0; large < 2; large++) {
        struct allocations allocations = {0};
        struct tape tape = {0};
        struct run run =
            begin_run(counting_context(&allocations), &storages[0], large ? 200002 : 2);
        OK(optim_prepare(run.optimizer));
        const int64_t last = run.tensor.count - 1;
        put_at(&run.tensor, P, last, 7);
        allocations.peak = allocations.bytes;
        OK(SAVE(run.optimizer, &tape, .weights = true));
        put_at(&run.tensor, P, last, 8);
        OK(LOAD(run.optimizer, &tape, .weights = true));
        EXPECT(at(&run.tensor, P, last) == 7);
        extra[large] = allocations.peak - allocations.bytes;
        release_buffers();
    }
    EXPECT(extra[0] > 0 && extra[1] < extra[0] + 4096);
}
