# The programs in examples/, and the demos that run them.

FASHION_MNIST := /usr/share/datasets/fashion-mnist
FORTUNES := /usr/share/games/fortunes/cookie

EXAMPLE_COMMON := $(call objects,$(wildcard examples/common/*.c))
TRAINERS := fashion_mnist language_model
# The benchmarks link options.o too, and must not wait for OpenBLAS and zlib.
TRAINER_OBJECTS := $(filter-out %/options.o,$(EXAMPLE_COMMON)) $(call objects,$(TRAINERS:%=examples/%.c))

$(TRAINER_OBJECTS): PROGRAM_FLAGS = $(OPENBLAS_FLAGS) $(ZLIB_FLAGS)
# At -O2, GCC leaves its conversions scalar, and they run over every weight at every step.
$(call objects,examples/common/parameter.c): PROGRAM_FLAGS = -O3
$(TRAINER_OBJECTS): | need-openblas need-zlib

$(BUILD)/fashion_mnist: $(call objects,examples/ranks/alone.c)
$(TRAINERS:%=$(BUILD)/%): $(BUILD)/%: $(BUILD)/obj/examples/%.o $(EXAMPLE_COMMON) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(OPENBLAS_LIBS) $(ZLIB_LIBS) -o $@

$(BUILD)/minimal$(EXE): $(call objects,examples/minimal.c) $(BUILD)/$(LINK_NAME)
	$(SAY)
	$(Q)$(LINK) $< $(USE_LIBRARY) -o $@

# The emulator has its own cuBLAS.
CUBLAS_LIBS = $(if $(CUDA_STAND_IN),,-lcublas $(CUDA_LIBDIR:%=-Xlinker -rpath=%))

# It takes nothing from examples/common, so that it builds without OpenBLAS and zlib.
ifdef CUDA_LIBS
$(call objects,examples/cuda_loop.c): PROGRAM_FLAGS = $(CUDA_INCLUDE)
$(BUILD)/cuda_loop: $(call objects,examples/cuda_loop.c) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $< $(USE_LIBRARY) $(CUDA_LIBS) $(CUBLAS_LIBS) -pthread -o $@
else
$(BUILD)/cuda_loop: FORCE
	$(error examples/cuda_loop.c needs a build with CUDA, and so nvcc)
endif

GPU_RANKS := $(call objects,examples/ranks/gpus.c)
$(GPU_RANKS): PROGRAM_FLAGS = $(NCCL_FLAGS)
$(GPU_RANKS): | have-nccl

$(BUILD)/obj/examples/cuda_loop_nccl.o: examples/cuda_loop.c $(SETTINGS_FILE) | have-nccl
	$(SAY)
	$(Q)$(COMPILE) -DSHARDED $(NCCL_FLAGS) -c $< -o $@

$(BUILD)/cuda_loop_nccl: $(BUILD)/obj/examples/cuda_loop_nccl.o $(GPU_RANKS) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) $(CUBLAS_LIBS) -o $@

.PHONY: demo demo-lm demo-cuda demo-nccl demo-mpi
demo: $(BUILD)/fashion_mnist | $(if $(DATA),,need-fashion-mnist) ## train on Fashion-MNIST; honours DATA and DEMO_ARGS
	$< --data "$(or $(DATA),$(FASHION_MNIST))" $(DEMO_ARGS)

demo-lm: $(BUILD)/language_model | $(if $(DATA),,need-fortunes) ## train a language model; honours DATA and DEMO_ARGS
	$< --data "$(or $(DATA),$(FORTUNES))" $(DEMO_ARGS)

demo-cuda: $(BUILD)/cuda_loop ## train on a GPU, replaying a CUDA graph; honours DEMO_ARGS
	$< $(DEMO_ARGS)

demo-nccl: $(BUILD)/cuda_loop_nccl ## the same, sharded over all GPUs; honours DEMO_ARGS
	$< $(DEMO_ARGS)

$(call objects,examples/ranks/mpi.c): PROGRAM_FLAGS = $(MPI_FLAGS)
$(call objects,examples/ranks/mpi.c): | need-mpi
$(BUILD)/fashion_mnist_mpi: $(call objects,examples/fashion_mnist.c examples/ranks/mpi.c) \
    $(EXAMPLE_COMMON) $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) $(OPENBLAS_LIBS) $(ZLIB_LIBS) -o $@

demo-mpi: $(BUILD)/fashion_mnist_mpi | $(if $(DATA),,need-fashion-mnist) ## the demo, sharded; honours RANKS too
	$(LAUNCH) $(RANKS) $< --data "$(or $(DATA),$(FASHION_MNIST))" $(DEMO_ARGS)
