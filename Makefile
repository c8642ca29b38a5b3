# make            builds build/qtool
# make demo       quantizes the example
# make test       runs the tests; .ci/run has the other checks
# make install    installs under PREFIX; docs/install.md also has `deb`, `static`, `wheel`, `dist`
# make deps GOAL  first installs the Debian or Ubuntu packages that GOAL lacks

ifeq ($(filter deps,$(MAKECMDGOALS)),)
include build.mk
else

GOALS := $(filter-out deps,$(MAKECMDGOALS))
for_goals = $(if $(filter $(1),$(GOALS)),$(2))
# The fuzzers start from the files that the tests write.
TESTING := test sanitize% fuzz%

NEEDED := gcc libc6-dev pkg-config protobuf-c-compiler libprotobuf-c-dev libyaml-dev libcjson-dev \
	libpcre2-dev libunistring-dev zlib1g-dev libjpeg-dev libpng-dev \
	$(if $(filter 0,$(AUDIO)),,libsndfile1-dev)
CODEC_PACKAGE.bmp := libstb-dev
CODEC_PACKAGE.gif := libgif-dev
CODEC_PACKAGE.tiff := libtiff-dev
CODEC_PACKAGE.webp := libwebp-dev
NEEDED += $(foreach name,$(if $(filter undefined,$(origin CODECS)),bmp gif tiff webp,$(CODECS)), \
	$(CODEC_PACKAGE.$(name)))
NEEDED += $(call for_goals,$(TESTING) test-older-runtime test-optional test-packages wheel lint bench%, \
	python3 python3-venv ca-certificates)
NEEDED += $(call for_goals,$(TESTING) unit lint,libcmocka-dev)
NEEDED += $(call for_goals,$(TESTING),mandoc parallel qemu-user time zsh)
# Ubuntu has Chromium only as a snap; without it, the tests of the HTML report are skipped.
NEEDED += $(call for_goals,$(TESTING),$(shell grep -qs '^ID=debian' /etc/os-release && echo chromium))
NEEDED += $(call for_goals,sanitize,g++)
NEEDED += $(call for_goals,fuzz% sanitize-threads,clang libclang-rt-dev llvm)
NEEDED += $(call for_goals,test-neon,gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
NEEDED += $(call for_goals,test-simde,libsimde-dev)
NEEDED += $(call for_goals,lint,clang clang-format clang-tidy mandoc shellcheck)
NEEDED += $(call for_goals,deb static test-packages,dpkg-dev)
NEEDED += $(call for_goals,test-packages,lintian)
NEEDED += $(call for_goals,bench%,time)

# The other goals go to a second make, whose pkg-config sees what has just been installed.
.PHONY: deps $(GOALS)
deps:
	scripts/install-packages $(sort $(NEEDED))
	$(if $(GOALS),$(MAKE) $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc)) $(GOALS))
$(GOALS): deps
	@:

endif
