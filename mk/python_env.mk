# The one recipe for Python environments, and the one for conda's.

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
