# liboptim_mpi, and the programs that use it.

MPICC ?= mpicc
MPIRUN ?= mpirun
RANKS ?= 2

# The wrapper only lends its flags, so that one compiler builds everything.
MPI_COMMAND = $(shell $(MPICC) -show 2>/dev/null)
comma := ,
MPI_FLAGS = $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_COMMAND)))
MPI_LIBS = $(or $(filter -L% -l% -Wl$(comma)% -pthread,$(MPI_COMMAND)),\
    $(error '$(MPICC) -show' names no MPI library; on Debian, install libopenmpi-dev))
USE_MPI = -L$(BUILD) -loptim_mpi $(USE_LIBRARY) $(MPI_LIBS)

MPI_SONAME := liboptim_mpi.so.$(VERSION_MAJOR)
MPI_SHARED_FILE := liboptim_mpi.so.$(VERSION)
MPI_ADAPTER := $(call objects,src/dist/mpi/adapter.c)

# As with the main library, building and installing never install a package.
MPI_NEEDS := $(if $(filter-out all mpi install% uninstall%,$(MAKECMDGOALS)),need-mpi)

.PHONY: mpi install-mpi demo-mpi test-mpi bench-mpi
mpi: $(BUILD)/liboptim_mpi.so $(BUILD)/liboptim_mpi.a ## build liboptim_mpi; honours MPICC

$(MPI_ADAPTER): LIBRARY_FLAGS += $(MPI_FLAGS) $(if $(MPI_LIBS),)
$(MPI_ADAPTER): | $(MPI_NEEDS)

$(BUILD)/$(MPI_SHARED_FILE): $(MPI_ADAPTER) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) -shared -Wl,-soname,$(MPI_SONAME),--version-script=packaging/liboptim.map,--as-needed \
	    $< -L$(BUILD) -loptim -Wl,-rpath,'$$ORIGIN' $(MPI_LIBS) -o $@

$(BUILD)/liboptim_mpi.so: $(BUILD)/$(MPI_SHARED_FILE)
	$(Q)ln -sf $(MPI_SHARED_FILE) $(BUILD)/$(MPI_SONAME)
	$(Q)ln -sf $(MPI_SONAME) $@

$(BUILD)/liboptim_mpi.a: $(MPI_ADAPTER)
	$(SAY)
	$(Q)rm -f $@ && $(AR) rcs $@ $<

install-mpi: mpi install ## install liboptim_mpi too
	install -m 644 include/optim_mpi.h "$(DESTDIR)$(includedir)"
	install -m 644 $(BUILD)/liboptim_mpi.a "$(DESTDIR)$(libdir)"
	install -m 755 $(BUILD)/$(MPI_SHARED_FILE) "$(DESTDIR)$(libdir)"
	ln -sf $(MPI_SHARED_FILE) "$(DESTDIR)$(libdir)/$(MPI_SONAME)"
	ln -sf $(MPI_SONAME) "$(DESTDIR)$(libdir)/liboptim_mpi.so"
	$(Q)umask 022; $(FILL_TEMPLATE) packaging/optim-mpi.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim-mpi.pc"
	$(Q)$(REFRESH_LOADER_CACHE)

LAUNCH = MPIRUN='$(MPIRUN)' scripts/on-this-machine.sh

$(call objects,examples/ranks/mpi.c): PROGRAM_FLAGS = $(MPI_FLAGS)
$(call objects,examples/ranks/mpi.c): | need-mpi
$(BUILD)/fashion_mnist_mpi: $(call objects,examples/fashion_mnist.c examples/ranks/mpi.c) \
    $(EXAMPLE_COMMON) $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) $(OPENBLAS_LIBS) $(ZLIB_LIBS) -o $@

demo-mpi: $(BUILD)/fashion_mnist_mpi | $(if $(DATA),,need-fashion-mnist) ## the demo, sharded; honours RANKS too
	$(LAUNCH) $(RANKS) $< --data "$(or $(DATA),$(FASHION_MNIST))" $(DEMO_ARGS)

$(call objects,bench/mpi.c): PROGRAM_FLAGS = $(MPI_FLAGS)
$(call objects,bench/mpi.c): | need-mpi
$(BUILD)/bench-mpi: $(call objects,$(BENCH_SHARED) bench/turns.c bench/mpi.c) $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_MPI) -o $@

bench-mpi: $(BUILD)/bench-mpi ## measure the sharded step; honours RANKS and BENCH_ARGS
	$(Q)$(LAUNCH) $(RANKS) $< $(BENCH_ARGS)

# Criterion runs each test in a new process, which MPI does not allow, so these always take the
# built-in runner, and objects of their own.
MPI_TEST_SOURCES := $(wildcard tests/mpi/*.c) tests/runner/runner.c \
    $(addprefix tests/support/,counting_allocator.c device_cpu.c expect.c numbers.c)
MPI_TEST_OBJECTS := $(MPI_TEST_SOURCES:%.c=$(BUILD)/obj/mpi/%.o)

$(MPI_TEST_OBJECTS): $(BUILD)/obj/mpi/%.o: %.c $(SETTINGS_FILE) | need-mpi
	$(SAY)
	$(Q)$(COMPILE) -Wno-double-promotion -Itests -Itests/runner $(MPI_FLAGS) -c $< -o $@

$(BUILD)/test-mpi: $(MPI_TEST_OBJECTS) $(BUILD)/liboptim_mpi.so
	$(SAY)
	$(Q)$(LINK) $(MPI_TEST_OBJECTS) $(USE_MPI) -o $@

test-mpi: all mpi $(addprefix $(BUILD)/,test-mpi fashion_mnist fashion_mnist_mpi bench-mpi) | need-pkg-config need-cmake ## test sharding on 1 to 4 ranks
	@MAKE='$(MAKE_COMMAND)' MPICC='$(MPICC)' MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD)
	@$(DOCS_TOOLS) MPIRUN='$(MPIRUN)' tests/docs/check.sh $(MPI_PAGES)

# Open MPI itself leaks. The tests count the library's allocations instead.
.PHONY: test-mpi-unit test-mpi-sanitize
test-mpi-unit: $(BUILD)/test-mpi
	@ASAN_OPTIONS=detect_leaks=0 MPIRUN='$(MPIRUN)' tests/mpi/run.sh $(BUILD) 3

test-mpi-sanitize: ## run the sharded tests on 3 ranks under ASan and UBSan
	+$(MAKE) BUILD=$(BUILD)/sanitize CUDA=0 RUNNER=builtin CFLAGS='$(SANITIZE)' test-mpi-unit
