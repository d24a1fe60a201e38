# What the targets need beyond a compiler, and how they get it.

# -- A rule that needs a package has `need-NAME` as an order-only prerequisite.
# scripts/deps.sh has the names.

DEPS ?= yes
PROVIDE = DEPS='$(DEPS)' CC='$(CC)' CXX='$(CXX)' scripts/deps.sh

need-%:
	@$(PROVIDE) $*

# toolchain.mk runs the compiler while it is being read, which is too early for any rule.
DRY_RUN := $(findstring n,$(filter-out -%,$(firstword $(MAKEFLAGS))))
ifneq ($(if $(DRY_RUN),,$(filter demo demo-% test test-%,$(MAKECMDGOALS))),)
ifneq ($(shell $(PROVIDE) cc && echo ready),ready)
$(error '$(CC)' cannot build a C program)
endif
endif

# Use these only in recipes and in `=` variables, so that they are expanded after the install.
ZLIB_FLAGS = $(shell pkg-config --cflags zlib)
ZLIB_LIBS = $(shell pkg-config --libs zlib)

# Debian prefers the pthread build of OpenBLAS, whose threads would compete with OpenMP's.
ask_openblas = $(shell PKG_CONFIG_PATH="$${PKG_CONFIG_PATH:+$$PKG_CONFIG_PATH:}$(OPENMP_OPENBLAS)" \
    pkg-config $(1) openblas)
OPENMP_OPENBLAS = /usr/lib/$(ARCH)-linux-gnu/openblas-openmp/pkgconfig
OPENBLAS_FLAGS = $(patsubst -I%,-isystem %,$(call ask_openblas,--cflags))
OPENBLAS_LIBS = $(call ask_openblas,--libs) -Wl,-rpath,$(call ask_openblas,--variable=libdir)

# -- The one recipe for Python environments, and the one for conda's.

# FOLDER/installed makes one in FOLDER, from the requirements file that is its first prerequisite.
# The lock is for an environment that several clones share.
REQUIREMENTS = $(firstword $^)
%/installed: | need-python
	mkdir -p $(@D)
	flock $(@D) sh -c 'python3 -m venv $(@D) && $(@D)/bin/python -m pip install --quiet -r $(REQUIREMENTS)'
	touch $@

# FOLDER/ready fetches CONDA_PACKAGES into FOLDER.
%/ready:
	@command -v micromamba >/dev/null || { echo 'This needs micromamba, for $(CONDA_PACKAGES).' >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge $(CONDA_PACKAGES)
	touch $@

# $(call env_for,PYTHON,FOLDER) is the prerequisite of running PYTHON: nothing, if it is the user's own.
env_for = $(if $(filter $(2)/%,$(1)),$(2)/installed)

# For downloads of gigabytes, which should outlive `make clean` and serve every clone.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/liboptim
