# The long sweep over combinations of formats, options and calls.

.PHONY: test-combinations test-combinations-cpu test-combinations-emulated
test-combinations: test-combinations-cpu test-combinations-emulated ## run far more combinations of formats, options and calls

test-combinations-cpu: $(BUILD)/test-cpu
	OPTIM_TEST_ALL_COMBINATIONS=1 $< $(ONLY) 'all_combinations/*'

test-combinations-emulated:
	+OPTIM_TEST_ALL_COMBINATIONS=1 $(MAKE) test-emulated-only TEST_ARGS="'all_combinations/*'"
