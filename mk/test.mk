# The tests on the CPU. `make test` runs those that a user would, and test_release.mk lists the rest.

# -- tests/suite runs on any backend, and tests/cpu on the CPU alone.

# RUNNER=builtin does without Criterion.
RUNNER ?= criterion
RUNNER_FLAGS_builtin := -Itests/runner
RUNNER_SOURCES_builtin := tests/runner/runner.c
RUNNER_FLAGS_criterion = $(shell pkg-config --cflags criterion 2>/dev/null)
RUNNER_LIBS_criterion = $(shell pkg-config --libs criterion 2>/dev/null || echo -lcriterion)
RUNNER_NEEDS_criterion := need-criterion
ONLY := $(if $(filter criterion,$(RUNNER)),--filter)
ONE_AT_A_TIME := --jobs 1
# The reference works in long double on purpose.
TEST_FLAGS = -Wno-double-promotion -Itests -Isrc $(RUNNER_FLAGS_$(RUNNER)) -DTEST_DATA='"$(abspath tests/data)"'
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

SUPPORT_SOURCES := $(filter-out tests/support/device_%,$(wildcard tests/support/*.c))
CPU_SUPPORT_SOURCES := $(SUPPORT_SOURCES) $(RUNNER_SOURCES_$(RUNNER)) tests/support/device_cpu.c
SUITE_SOURCES := $(wildcard tests/suite/*.c tests/suite/*/*.c) $(SUPPORT_SOURCES) \
    $(RUNNER_SOURCES_$(RUNNER))
CPU_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/cpu/*.c) tests/support/device_cpu.c

$(BUILD)/obj/tests/%.o: PROGRAM_FLAGS = $(TEST_FLAGS)
$(call objects,$(wildcard tests/*/*.c tests/*/*/*.c)): | $(RUNNER_NEEDS_$(RUNNER))

# Each of these names its objects below, or in a later file.
TEST_PROGRAMS := $(patsubst %,$(BUILD)/%$(EXE),test-cpu test-blas test-races test-sizes test-windows \
    count-growth test-sequences print-digests test-cuda test-emulated print-digests-cuda)
$(TEST_PROGRAMS): $(BUILD)/$(LINK_NAME)
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_$(RUNNER)) -pthread $(TEST_LIBS) -o $@

$(BUILD)/test-cpu: $(call objects,$(CPU_TEST_SOURCES))

# Apart, so that the other tests run where there is no OpenBLAS.
BLAS_TEST_SOURCES := $(wildcard tests/blas/*.c) $(CPU_SUPPORT_SOURCES)
$(BUILD)/obj/tests/blas/%.o: TEST_FLAGS += $(OPENBLAS_FLAGS)
$(call objects,$(wildcard tests/blas/*.c)): | need-openblas

$(BUILD)/test-blas: $(call objects,$(BLAS_TEST_SOURCES))
$(BUILD)/test-blas: TEST_LIBS = $(OPENBLAS_LIBS)

test-linear: $(BUILD)/test-blas
	$<

.PHONY: test test-unit test-linear
test: test-unit test-linear ## run the tests

.PHONY: tracking
tracking: $(BUILD)/test-cpu ## show how closely compact moments follow f32
	$(Q)SHOW_TRACKING=1 $< $(ONE_AT_A_TIME) $(ONLY) 'tracking/*'

test-unit: $(BUILD)/test-cpu
	$(EMULATOR) $< $(TEST_ARGS)

$(BUILD)/test-sequences: $(call objects,$(wildcard tests/suite/sequences/*.c) $(CPU_SUPPORT_SOURCES))
$(BUILD)/test-sequences: TEST_LIBS = -Wl,-z,lazy

.PHONY: test-sequences
test-sequences: $(BUILD)/test-sequences ## check that the random sequences make every call on an optimizer
	@tests/scripts/sequences.sh $< $(ONLY)

# -- Digests of the results of fixed scenarios. Every build and backend must print the same.

DIGEST_SOURCES := tests/tools/digests.c $(CPU_SUPPORT_SOURCES)

$(BUILD)/print-digests$(EXE): $(call objects,$(DIGEST_SOURCES))

$(BUILD)/digests.txt: $(BUILD)/print-digests
	$(Q)$< > $@

DIGESTS ?= $(BUILD)/digests.txt

# Every second digest is of extreme values, some of them right on the flushing boundary.
PICK_DIGESTS = grep -Ex '[0-9a-f]{16}' $(if $(ORDINARY_ONLY),| sed -n 'p;n')

.PHONY: test-same-bits
test-same-bits: $(BUILD)/print-digests
	$(EMULATOR) $< | $(PICK_DIGESTS) > $(BUILD)/digests.found
	test -s $(BUILD)/digests.found
	cat $(DIGESTS) | $(PICK_DIGESTS) | cmp - $(BUILD)/digests.found

# -- The tests of whole programs and scripts, as their users run them.

PROGRAM_TESTS := test-examples test-deps test-install test-info test-gpu-check
.PHONY: $(PROGRAM_TESTS)
test: $(PROGRAM_TESTS)

test-examples: $(BUILD)/minimal $(TRAINERS:%=$(BUILD)/%) ## test the examples on made-up data
	@tests/scripts/examples.sh $(BUILD)
	@tests/scripts/language_model.sh $(BUILD)

test-deps: ## test scripts/deps.sh against a mock of apt-get
	@MAKE='$(MAKE_COMMAND)' tests/scripts/deps.sh

.PHONY: abi test-abi
abi: | need-python ## record what has been added to the headers, or their new SONAME
	python3 scripts/check_abi.py --record

test: test-abi
test-abi: | need-python ## check that the headers have not changed under their SONAME
	@tests/scripts/abi.sh

# MAKE_COMMAND, since a recipe that names MAKE would run under `make -n` too.
test-install: all | need-pkg-config need-cmake need-c++ ## test programs against a staged install
	@MAKE='$(MAKE_COMMAND)' CC='$(CC)' CXX='$(CXX)' tests/install/run.sh $(VERSION) $(SONAME)

# optim-info, with a step that the test can spoil.
$(BUILD)/optim-info-faulty: $(call objects,$(INFO_SOURCES) tests/tools/faulty_step.c) \
    $(BUILD)/liboptim.a
	$(SAY)
	$(Q)$(LINK) $^ -Wl,--wrap=optim_step $(LIBRARY_LIBS) -o $@

test-info: $(BUILD)/optim-info $(BUILD)/optim-info-faulty ## test optim-info
	@tests/scripts/info.sh $(BUILD) $(VERSION) $(CUDA)

test-gpu-check: ## test gpu-check's verdicts against mock programs
	@tests/scripts/gpu_check.sh

# -- The tables in the docs that are generated, and the checks of the docs.

# MPI is optional, so the page that uses it is checked with its tests.
MPI_PAGES := docs/sharding.md
DOCS_TOOLS = LIBRARY='$(USE_LIBRARY)' COMPILE='$(CC) -std=c11 -Wall -Wextra -Wpedantic -Werror \
    $(CFLAGS) -Iinclude -Itests/docs $(EMULATOR_INCLUDE) $(OPENBLAS_FLAGS)'

TABLE_SOURCES := tests/tools/support_tables.c tests/support/device_cpu.c \
    $(addprefix tests/suite/combinations/,choices.c refusals.c)

$(BUILD)/support-tables: $(call objects,$(TABLE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) -o $@

$(BUILD)/support.md: docs/support.md $(BUILD)/support-tables
	$(Q)$(BUILD)/support-tables < $< > $@

.PHONY: docs test-docs
docs: $(BUILD)/support.md ## make the tables of docs/support.md anew
	cp $< docs/support.md

test: test-docs
test-docs: $(BUILD)/liboptim.so $(BUILD)/support.md | need-openblas need-c++ ## compile the docs' code, and check their links and make targets
	@diff docs/support.md $(BUILD)/support.md || { echo 'docs/support.md is stale: run make docs'; exit 1; }
	@CXX='$(CXX) -Iinclude $(OPENBLAS_FLAGS)' LIBRARY='$(USE_LIBRARY) $(OPENBLAS_LIBS)' tests/docs/cxx.sh
	@$(DOCS_TOOLS) tests/docs/check.sh README.md CONTRIBUTING.md $(filter-out $(MPI_PAGES),$(wildcard docs/*.md))

# -- The tests of sharding.

# Criterion runs each test in a new process, which MPI does not allow, so these always take the
# built-in runner, and objects of their own.
rank_objects = $(patsubst %.c,$(BUILD)/obj/mpi/%.o,$(1))
RANK_TESTS := $(call rank_objects,$(filter-out %/over_mpi.c,$(wildcard tests/mpi/*.c)) tests/runner/runner.c \
    $(addprefix tests/support/,counting_allocator.c expect.c moments.c numbers.c tape.c tensors.c))

$(BUILD)/obj/mpi/%.o: %.c $(SETTINGS_FILE) | need-mpi
	$(SAY)
	$(Q)$(COMPILE) -Wno-double-promotion -Itests -Itests/runner $(MPI_FLAGS) $(NCCL_FLAGS) -c $< -o $@

$(BUILD)/test-mpi: $(call rank_objects,$(wildcard tests/mpi/cpu/*.c) tests/support/device_cpu.c)
$(BUILD)/test-mpi-cuda: $(call rank_objects,$(wildcard tests/mpi/gpu/*.c) tests/support/device_cuda.c)
$(BUILD)/test-mpi $(BUILD)/test-mpi-cuda: $(RANK_TESTS) $(call rank_objects,tests/mpi/over_mpi.c) \
    $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) $(if $(filter %-cuda,$@),$(CUDA_LIBS)) -o $@

.PHONY: test-mpi
test-mpi: all mpi $(addprefix $(BUILD)/,test-mpi fashion_mnist fashion_mnist_mpi bench-mpi) | need-pkg-config need-cmake need-c++ ## test sharding on 1 to 4 ranks
	@MAKE='$(MAKE_COMMAND)' MPICC='$(MPICC)' MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD)
	@$(DOCS_TOOLS) MPIRUN='$(MPIRUN)' tests/docs/check.sh $(MPI_PAGES)

# Open MPI itself leaks. The tests count the library's allocations instead.
.PHONY: test-mpi-unit test-mpi-sanitize
test-mpi-unit: $(BUILD)/test-mpi
	@ASAN_OPTIONS=detect_leaks=0 MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD) 3

test-mpi-sanitize: ## run the sharded tests on 3 ranks under ASan and UBSan
	+$(MAKE) BUILD=$(BUILD)/sanitize CUDA=0 RUNNER=builtin CFLAGS='$(SANITIZE)' test-mpi-unit

# Open MPI 4 has no sessions. It is installed first, so that it stays what `mpicc` means.
.PHONY: test-mpich
test-mpich: $(BUILD)/liboptim.so | need-mpi ## run a sharded step under MPICH, on a session's communicator
	@$(PROVIDE) mpich
	$(Q)mpicc.mpich $(LANGUAGE) -Wall -Wextra -Werror src/dist/transport/mpi/adapter.c tests/mpi/mpich/session.c \
	    $(USE_LIBRARY) -o $(BUILD)/test-mpich
	timeout 60 mpirun.mpich -launcher fork -hosts localhost -n 2 $(BUILD)/test-mpich | grep 'the weight is 0.999'

# -- How the library's work and memory grow with each thing that a caller can have more of.

GROWTH_SOURCES := $(wildcard tests/growth/*.c) $(CPU_SUPPORT_SOURCES)

$(BUILD)/count-growth: $(call objects,$(GROWTH_SOURCES))

# In this build, the library calls the test's counters.
ifdef COUNTS_WORK
LIBRARY_FLAGS += -fsanitize-coverage=trace-pc -fno-builtin-memcmp
LIBRARY_LIBS += $(foreach function,memcpy memmove memset memcmp,-Wl,--wrap=$(function))
endif

.PHONY: test-growth
test-growth: ## count how work and memory grow, and fail if that is faster than in proportion
	+$(MAKE) BUILD=$(BUILD)/growth CUDA=0 OPENMP=0 RUNNER=builtin CFLAGS=-O0 COUNTS_WORK=1 PORTABLE_ONLY=1 \
	    $(BUILD)/growth/count-growth
	$(BUILD)/growth/count-growth $(TEST_ARGS)

# -- The test for data races.

RACE_SOURCES := $(wildcard tests/threads/*.c) $(CPU_SUPPORT_SOURCES)

$(BUILD)/test-races: $(call objects,$(RACE_SOURCES))

RACES := $(BUILD)/threads/test-races

# Without optimization, no access is left out and the loops compile in a moment.
.PHONY: test-threads
test-threads: ## run two optimizers on two threads under ThreadSanitizer
	+$(MAKE) BUILD=$(BUILD)/threads CUDA=0 PORTABLE_ONLY=1 RUNNER=builtin CFLAGS='-O0 -g -fsanitize=thread' $(RACES)
	TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'races/*'
	! TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'planted/*' 2> $(RACES).log
	grep 'SUMMARY: ThreadSanitizer: data race' $(RACES).log

# -- Fuzzing the checkpoint reader, from the sample files.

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

# -- The tests of large sizes.

LARGE_SOURCES := $(wildcard tests/large/*.c) $(CPU_SUPPORT_SOURCES)

$(BUILD)/test-sizes: $(call objects,$(LARGE_SOURCES))

.PHONY: test-large
test-large: $(BUILD)/test-sizes test-growth ## test 2^31 elements, a million tensors and a million steps, in 13 GB
	$< $(ONE_AT_A_TIME) $(TEST_ARGS)

# -- Making the files in tests/data. They are committed, so no other target needs these.

# TRACE_PYTHON names a Python that already has tests/traces/requirements.txt.
TRACE_VENV := $(BUILD)/trace-venv
TRACE_PYTHON ?= $(TRACE_VENV)/bin/python
TRACE_SETUP := $(call env_for,$(TRACE_PYTHON),$(TRACE_VENV))
$(TRACE_VENV)/installed: tests/traces/requirements.txt

# A process for each script, since PyTorch and Paddle bring their own OpenMP runtimes.
.PHONY: traces
traces: $(TRACE_SETUP) | need-python ## record tests/data again from the other frameworks
	$(Q)for script in $(patsubst %,tests/traces/%_*.py,torch paddle keras optax megatron); do \
	    $(TRACE_PYTHON) $$script || exit; \
	done

SAMPLE_SOURCES := tests/tools/checkpoint_samples.c $(SUPPORT_SOURCES) tests/support/device_cpu.c

$(BUILD)/write-samples: $(call objects,$(SAMPLE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(RUNNER_LIBS_criterion) -o $@

# Not into tests/data: the files there stay as they were first written.
.PHONY: checkpoint-samples
checkpoint-samples: $(BUILD)/write-samples ## write a checkpoint of each format to the build folder
	$< $(BUILD)/sample_
