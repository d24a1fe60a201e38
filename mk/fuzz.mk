# Fuzzing the checkpoint reader, from the sample files.

FUZZED_SOURCES := $(wildcard src/base/*.c src/base/os/*.c src/checkpoint/*.c) tests/fuzz/load.c
FUZZED_OBJECTS := $(FUZZED_SOURCES:%.c=$(BUILD)/obj/fuzzed/%.o)
FUZZ_CC = clang -fsanitize=fuzzer $(SANITIZE)

$(FUZZED_OBJECTS): $(BUILD)/obj/fuzzed/%.o: %.c $(SETTINGS_FILE) | need-clang need-libfuzzer
	$(SAY)
	$(Q)$(FUZZ_CC) $(LANGUAGE) $(WARNINGS) $(EXACT_MATH) -Isrc -MMD -MP -c $< -o $@

# The rest of the library is taken as it is, since its loops are slow to instrument.
$(BUILD)/fuzz-load: $(FUZZED_OBJECTS) $(filter-out $(call objects,$(FUZZED_SOURCES)),$(LIBRARY_OBJECTS))
	$(SAY)
	$(Q)$(FUZZ_CC) $(OPENMP_FLAG) $^ $(LIBRARY_LIBS) -o $@

# The first folder takes the inputs that it finds.
fuzz_into = mkdir -p $(1) && $(BUILD)/fuzz-load -artifact_prefix=$(BUILD)/ $(1) tests/data/checkpoints
FUZZ_ARGS ?= -max_total_time=600

.PHONY: fuzz test-fuzz
fuzz: $(BUILD)/fuzz-load ## fuzz the checkpoint reader; honours FUZZ_ARGS
	$(call fuzz_into,$(BUILD)/fuzz-corpus) $(FUZZ_ARGS)

test-fuzz: $(BUILD)/fuzz-load ## fuzz it briefly, from a fixed seed
	$(Q)rm -rf $(BUILD)/fuzz-brief
	$(call fuzz_into,$(BUILD)/fuzz-brief) -seed=1 -runs=30000 -verbosity=0 -print_funcs=0
