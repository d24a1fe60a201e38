# The tests of whole programs and scripts, as their users run them.

PROGRAM_TESTS := test-examples test-deps test-install test-info test-gpu-check
.PHONY: $(PROGRAM_TESTS)
test: $(PROGRAM_TESTS)

test-examples: $(BUILD)/minimal $(TRAINERS:%=$(BUILD)/%) ## test the examples on made-up data
	@tests/scripts/examples.sh $(BUILD)
	@tests/scripts/language_model.sh $(BUILD)

test-deps: ## test scripts/deps.sh against a mock of apt-get
	@MAKE='$(MAKE_COMMAND)' tests/scripts/deps.sh

# MAKE_COMMAND, since a recipe that names MAKE would run under `make -n` too.
test-install: all | need-pkg-config need-cmake need-c++ ## test programs against a staged install
	@MAKE='$(MAKE_COMMAND)' CC='$(CC)' CXX='$(CXX)' tests/install/run.sh $(VERSION)

# optim-info, with a step that the test can spoil.
$(BUILD)/optim-info-faulty: $(call objects,$(INFO_SOURCES) tests/tools/faulty_step.c) \
    $(BUILD)/liboptim.a
	$(SAY)
	$(Q)$(LINK) $^ -Wl,--wrap=optim_step $(LIBRARY_LIBS) -o $@

test-info: $(BUILD)/optim-info $(BUILD)/optim-info-faulty ## test optim-info
	@tests/scripts/info.sh $(BUILD) $(VERSION) $(CUDA)

test-gpu-check: ## test gpu-check's verdicts against mock programs
	@tests/scripts/gpu_check.sh
