# The benchmarks. BENCH_ARGS, BENCH_TORCH_ARGS and BENCH_PEERS_ARGS take --help, which lists options.

# The C programs are one driver, linked with different sections. It prints its JSON without a
# library, since `make gpu-check` builds two of them on machines where nothing can be installed.
BENCH_DRIVER := $(call objects,$(patsubst %,bench/%.c,driver model report timing workloads) \
    examples/common/options.c src/base/os/clock.c)
BENCH_SPEED := $(patsubst %,bench/%.c,speed baselines features held layouts linear partition rows stream targets)
BENCH_MEMORY := bench/memory.c bench/footprint.c $(GPU_MEMORY)

$(call objects,bench/workloads.c): bench/workloads.txt

# A cross compiler has no native CPU.
BENCH_NATIVE = $(shell $(CC) -march=native -E -x c /dev/null >/dev/null 2>&1 && echo -march=native)

# What liboptim is compared with gets the compiler's best, whatever CFLAGS says.
$(call objects,bench/model.c bench/partition.c bench/stream.c): PROGRAM_FLAGS = -O3
$(call objects,bench/rows.c): PROGRAM_FLAGS = -O3 $(BENCH_NATIVE)
$(call objects,bench/baselines.c): PROGRAM_FLAGS = -O3 $(BENCH_NATIVE) -ffp-contract=fast \
    $(OPENBLAS_FLAGS)
$(call objects,bench/linear.c bench/speed.c): PROGRAM_FLAGS = $(OPENBLAS_FLAGS)
$(call objects,bench/baselines.c bench/linear.c bench/speed.c): | need-openblas

$(BUILD)/bench-speed: $(BENCH_DRIVER) $(call objects,$(BENCH_SPEED)) $(BUILD)/liboptim.so | need-openblas
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(OPENBLAS_LIBS) -pthread -o $@

$(call objects,bench/footprint.c): PROGRAM_FLAGS = -Itools/common
$(BUILD)/bench-memory: $(BENCH_DRIVER) $(call objects,$(BENCH_MEMORY)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) $(LIBRARY_LIBS) -o $@

# BENCH_PYTHON names a Python that already has bench/python/requirements.txt, or for
# bench-convergence and bench-plots plot-requirements.txt.
BENCH_VENV := $(BUILD)/bench-venv
BENCH_PYTHON ?= $(BENCH_VENV)/bin/python
BENCH_SETUP := $(call env_for,$(BENCH_PYTHON),$(BENCH_VENV))
$(BENCH_VENV)/installed: bench/python/requirements.txt

# A venv of its own, so that a plot does not cost a download of PyTorch.
PLOT_VENV := $(BUILD)/plot-venv
PLOT_PYTHON := $(if $(BENCH_SETUP),$(PLOT_VENV)/bin/python,$(BENCH_PYTHON))
PLOT_SETUP := $(if $(BENCH_SETUP),$(PLOT_VENV)/installed)
$(PLOT_VENV)/installed: bench/python/plot-requirements.txt

# PEERS_PYTHON names a Python that already has bench/python/peers-requirements.txt.
PEERS_VENV := $(BUILD)/peers-venv
PEERS_PYTHON ?= $(PEERS_VENV)/bin/python
PEERS_SETUP := $(call env_for,$(PEERS_PYTHON),$(PEERS_VENV))
$(PEERS_VENV)/installed: $(addprefix bench/python/,peers-requirements.txt requirements.txt)

.PHONY: bench bench-c bench-torch bench-peers bench-plots bench-memory bench-training-memory bench-convergence \
    bench-tracking test-bench

# One after the other, even under -j, or they would disturb each other.
bench: ## measure speed: bench-c, then bench-torch
	+$(Q)$(MAKE) bench-c
	+$(Q)$(MAKE) bench-torch

bench-c: $(BUILD)/bench-speed ## measure speed in C; BENCH_ARGS=--help lists the options
	$(Q)$< $(BENCH_ARGS)

# $(call drive,PYTHON,COMMAND) runs a command of the Python driver that times this build's library.
PYTHON_DRIVER := bench/python/driver.py
drive = PYTHONPATH=$(PYTHON_PATH):examples $(1) $(PYTHON_DRIVER) $(2) --library $(BUILD)/liboptim.so

# torch.compile, DeepSpeed and torchao build their kernels with a C++ compiler.
bench-torch bench-peers bench-tracking bench-plots: $(BUILD)/liboptim.so $(PYTHON_PACKAGE) | need-c++
bench-peers bench-tracking bench-plots: $(PEERS_SETUP) | need-python-headers

bench-torch: $(BENCH_SETUP) ## measure speed against PyTorch; takes BENCH_TORCH_ARGS
	$(Q)$(call drive,$(BENCH_PYTHON),cpu) $(BENCH_TORCH_ARGS)

bench-peers: ## measure speed against PyTorch, DeepSpeed, Paddle and others; takes BENCH_PEERS_ARGS
	$(Q)$(call drive,$(PEERS_PYTHON),peers) --output $(BUILD)/peers.json $(BENCH_PEERS_ARGS)

bench-tracking: ## measure the error of small moments, beside torchao's and bitsandbytes', and of held sums
	$(Q)$(call drive,$(PEERS_PYTHON),tracking)

# Powers of 4, from the first level of cache to far beyond the last.
PLOT_SIZES := 1x1024,1x4096,1x16384,1x65536,1x262144,1x1048576,1x4194304,1x16777216,1x67108864
PLOT_FOLDER ?= docs/images

# The peers' bytes of state come from the latest bench-peers.
bench-plots: $(BUILD)/bench-memory $(PLOT_SETUP) ## measure and draw speed.png and memory.png in docs/images
	+$(Q)test -f $(BUILD)/peers.json || $(MAKE) bench-peers
	$(Q)$(call drive,$(PEERS_PYTHON),peers) --output $(BUILD)/sizes.json \
	    --scenarios f32 --workloads $(PLOT_SIZES) --rounds 9
	$(Q)$(BUILD)/bench-memory --workloads gpt2 --json > $(BUILD)/memory.json
	$(Q)$(PLOT_PYTHON) $(PYTHON_DRIVER) plots --sizes $(BUILD)/sizes.json \
	    --peers $(BUILD)/peers.json --memory $(BUILD)/memory.json --output $(PLOT_FOLDER)

# BENCH_ARGS are the C program's, and its JSON must stay the whole output.
bench-memory: $(BUILD)/bench-memory ## measure the footprint, on a GPU too, and then whole steps; or with BENCH_ARGS only the first
	$(Q)$< $(BENCH_ARGS)
	+$(Q)$(if $(BENCH_ARGS)$(filter no,$(DEPS)),,$(MAKE) bench-training-memory)

bench-training-memory: $(BUILD)/liboptim.so $(PYTHON_PACKAGE) $(BENCH_SETUP) ## measure the peak of whole training steps, beside PyTorch's AdamW; takes BENCH_TORCH_ARGS
	$(Q)$(call drive,$(BENCH_PYTHON),training_memory) $(BENCH_TORCH_ARGS)

bench-convergence: $(TRAINERS:%=$(BUILD)/%) $(PYTHON_PACKAGE) $(PLOT_SETUP) $(BENCH_SETUP) | need-fashion-mnist need-fortunes ## train in each format and with each clipping, against f32; takes BENCH_ARGS too
	$(Q)PYTHONPATH=$(PYTHON_PATH):examples $(PLOT_PYTHON) $(PYTHON_DRIVER) convergence --programs $(BUILD) \
	    --torch-python $(BENCH_PYTHON) --output $(BUILD)/convergence $(BENCH_ARGS)

# Nothing here depends on time: it fails if a baseline is wrong or a memory target is missed.
test-bench: $(BUILD)/bench-speed $(BUILD)/bench-memory | need-python ## check that the benchmarks work
	$(BUILD)/bench-speed --workloads mlp,2000x512,3x7 --rounds 1 --sample-ms 0 > $(BUILD)/bench-speed.txt
	$(BUILD)/bench-memory --workloads resnet50,mlp > $(BUILD)/bench-memory.txt || { cat $(BUILD)/bench-memory.txt; exit 1; }
	grep '^resnet50  *resident  *off .* met$$' $(BUILD)/bench-memory.txt
	grep '^mlp  *resident  *off .* -$$' $(BUILD)/bench-memory.txt
	$(BUILD)/bench-speed --sections sweep --workloads 3x7 --rounds 1 --json | python3 -m json.tool > /dev/null

$(call objects,bench/mpi.c): PROGRAM_FLAGS = $(MPI_FLAGS)
$(call objects,bench/mpi.c): | need-mpi
$(BUILD)/bench-mpi: $(BENCH_DRIVER) $(call objects,bench/mpi.c bench/sharded.c) $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) -o $@

.PHONY: bench-mpi
bench-mpi: $(BUILD)/bench-mpi ## measure the sharded step; honours RANKS and BENCH_ARGS
	$(Q)$(LAUNCH) $(RANKS) $< $(BENCH_ARGS)

$(call objects,bench/nccl.c): PROGRAM_FLAGS = $(NCCL_FLAGS)
$(call objects,bench/nccl.c): | have-nccl
$(BUILD)/bench-nccl: $(BENCH_DRIVER) $(call objects,bench/nccl.c bench/sharded.c) $(GPU_RANKS) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) -o $@

.PHONY: bench-nccl
bench-nccl: $(BUILD)/bench-nccl ## measure the sharded step on all GPUs; honours BENCH_ARGS
	$(Q)$< $(BENCH_ARGS)
