# The programs in examples/, and their tests.

FASHION_MNIST := /usr/share/datasets/fashion-mnist

EXAMPLE_COMMON := $(call objects,$(wildcard examples/common/*.c))
EXAMPLE_FLAGS = $(OPENBLAS_FLAGS) $(ZLIB_FLAGS)
TRAINERS := fashion_mnist
TRAINER_OBJECTS := $(EXAMPLE_COMMON) $(call objects,$(TRAINERS:%=examples/%.c))

$(TRAINER_OBJECTS): PROGRAM_FLAGS = $(EXAMPLE_FLAGS)
$(TRAINER_OBJECTS): | need-openblas need-zlib

$(TRAINERS:%=$(BUILD)/%): $(BUILD)/%: $(BUILD)/obj/examples/%.o $(EXAMPLE_COMMON) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(OPENBLAS_LIBS) $(ZLIB_LIBS) -o $@

$(BUILD)/minimal: $(call objects,examples/minimal.c) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $< $(USE_LIBRARY) -o $@

.PHONY: demo test-examples test-deps
demo: $(BUILD)/fashion_mnist | $(if $(DATA),,need-fashion-mnist) ## train on Fashion-MNIST; honours DATA and DEMO_ARGS
	$< --data "$(or $(DATA),$(FASHION_MNIST))" $(DEMO_ARGS)

test-examples: $(BUILD)/minimal $(BUILD)/fashion_mnist ## test the examples on made-up data
	@tests/scripts/examples.sh $(BUILD)

test: test-deps
test-deps: ## test scripts/deps.sh against a mock of apt-get
	@MAKE='$(MAKE_COMMAND)' tests/scripts/deps.sh
