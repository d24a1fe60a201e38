# Coverage. Every line of src/ that this machine compiles is counted once, and is run if any
# build or instantiation of it is. So an instruction set that the CPU lacks counts as not run, one of
# another architecture is left out, and src/gpu counts as it runs under the emulator, which
# needs ASan.

COVERED := $(BUILD)/coverage
COUNTING := -O0 -g --coverage -fprofile-update=atomic
COVERED_MAKE = $(MAKE) BUILD=$(COVERED) CUDA=0 RUNNER=builtin CFLAGS='$(COUNTING)' \
    SANITIZE='$(COUNTING) -fsanitize=address'
LEAST_COVERAGE := 95

.PHONY: coverage coverage-report
coverage: | need-gcovr ## count the library's lines that the tests run, and fail under 95%
	$(Q)mkdir -p $(COVERED) && find $(COVERED) -name '*.gcda' -delete
	+$(COVERED_MAKE) test-unit test-linear TEST_ARGS="'!tracking/*'"
	+$(COVERED_MAKE) test-emulated-only TEST_ARGS="'!published/*' '!combinations/*'"
	+$(COVERED_MAKE) test-mpi-unit
	+$(MAKE) coverage-report

coverage-report: | need-gcovr
	gcovr --root . --filter src/ --fail-under-line $(LEAST_COVERAGE) $(COVERED)
