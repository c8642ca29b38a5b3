# make            builds build/qtool
# make demo       quantizes the example
# make test       runs the tests; `test-neon`, `test-simde`, `lint` and `sanitize` are the rest of CI
# make deps GOAL  first installs the Debian or Ubuntu packages that GOAL lacks

BUILD_PACKAGES := gcc libc6-dev pkg-config protobuf-c-compiler libprotobuf-c-dev libyaml-dev \
	libcjson-dev zlib1g-dev libjpeg-dev libpng-dev libsndfile1-dev
TEST_PACKAGES := libcmocka-dev python3 python3-venv ca-certificates mandoc parallel qemu-user time
# Ubuntu has Chromium only as a snap; without it, the tests of the HTML report are skipped.
TEST_PACKAGES += $(shell grep -qs '^ID=debian' /etc/os-release && echo chromium)
NEON_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross
SIMDE_PACKAGES := libsimde-dev
FUZZ_PACKAGES := clang libclang-rt-dev llvm
LINT_PACKAGES := clang clang-format clang-tidy shellcheck

GOALS := $(filter-out deps,$(MAKECMDGOALS))

ifeq ($(filter deps,$(MAKECMDGOALS)),)
include build.mk
else
# The other goals go to a second make, whose pkg-config sees what has just been installed.
.PHONY: deps $(GOALS)
deps:
	scripts/install-packages $(BUILD_PACKAGES) \
		$(if $(filter-out all demo,$(GOALS)),$(TEST_PACKAGES)) \
		$(if $(filter test-neon,$(GOALS)),$(NEON_PACKAGES)) \
		$(if $(filter test-simde,$(GOALS)),$(SIMDE_PACKAGES)) \
		$(if $(filter fuzz%,$(GOALS)),$(FUZZ_PACKAGES)) \
		$(if $(filter lint,$(GOALS)),$(LINT_PACKAGES))
	$(if $(GOALS),$(MAKE) $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc)) $(GOALS))
$(GOALS): deps
	@:
endif
