PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check --quiet
TRT_VOS := $(BIN)/trt-vos
IS_JETSON := $(findstring tegra,$(shell uname -r))
HAS_GPU := $(IS_JETSON)$(shell nvidia-smi -L 2>/dev/null | grep '^GPU')
# The wheels must match the driver: CUDA=12 is the default before driver 580.
CUDA ?= $(or $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *12\..*/12/p'),13)
# TENSORRT=1 adds NVIDIA's `tensorrt` and the CUDA libraries. It is the default beside a GPU.
TENSORRT ?= $(if $(HAS_GPU),1,0)
EXTRAS_13_0 := rtx
EXTRAS_13_1 := rtx,tensorrt,cuda
EXTRAS_12_0 := rtx-cu12
EXTRAS_12_1 := rtx-cu12,tensorrt-cu12
# PyTorch pulls in the bindings for CUDA 13, though exporting does not use them.
MATCH_BINDINGS = $(if $(filter 12,$(CUDA)),$(PIP) --no-deps 'cuda-bindings==12.9.11')
BUILD_FLAGS = $(if $(MODEL),--model '$(MODEL)') $(if $(CHECKPOINT),--checkpoint '$(CHECKPOINT)') \
	$(if $(SIZE),--size $(SIZE)) $(if $(PRESET),--preset '$(PRESET)') $(FLAGS)
# The idle threads of PyTorch and ONNX Runtime would spin, and starve the other worker.
PYTEST := OMP_NUM_THREADS=1 ORT_INTRA_OP_NUM_THREADS=1 $(BIN)/pytest --dist worksteal
DEMO := build/demo
DEMO_ENGINE := --engine "$$($(BIN)/python -c \
	'import json; print(json.load(open("$(DEMO)/build.json"))["folder"])')"
DEMO_CLIP := --video $(DEMO)/clip.mp4 --mask $(DEMO)/first.png --overwrite

.PHONY: engines studio demo demo-plugins test test-thorough test-all lint bench gpu-check mirror

engines: .venv/.tools
	$(TRT_VOS) build $(BUILD_FLAGS)

# `build` itself knows whether anything has changed.
.PHONY: $(DEMO)/build.json
$(DEMO)/build.json: .venv/.tools $(DEMO)/clip.mp4
	$(TRT_VOS) build $(BUILD_FLAGS) --json > $@

studio: $(DEMO)/build.json
	$(TRT_VOS) studio $(DEMO_ENGINE) $(if $(CLIP),'$(CLIP)',$(DEMO)/clip.mp4 --out $(DEMO)/studio)

demo: $(DEMO)/build.json
	$(TRT_VOS) infer $(DEMO_CLIP) --out $(DEMO)/result $(DEMO_ENGINE)
	@echo "Open $(DEMO)/result/overlay.mp4"

demo-plugins: $(DEMO)/clip.mp4
	$(TRT_VOS) build --model swinb-aotv3 --random-weights --no-prompter --size 480x848 \
		--out $(DEMO)/swinb-aotv3-random
	$(TRT_VOS) inspect --engine $(DEMO)/swinb-aotv3-random
	$(TRT_VOS) infer $(DEMO_CLIP) --end 3 --out $(DEMO)/random-result \
		--engine $(DEMO)/swinb-aotv3-random

test: .venv/.tests
	$(PYTEST) -n 2 -m 'not slow and not thorough'

# These tests often wait for a server or an engine folder, so two cores have room for three workers.
test-thorough: .venv/.tests
	$(PYTEST) -n 3 -m 'thorough and not slow'

test-all: .venv/.tests
	$(BIN)/pytest

# Links in the installed layout: mypy, import-linter and plain Python do not follow `package-dir`.
mirror:
	@rm -rf build/mirror && mkdir -p build/mirror/trt_vos
	@for path in trt_vos/* engines export model plugins runtime; do \
		ln -s "../../../$$path" build/mirror/trt_vos/; done

# It installs nothing: PYTHON must have PyTorch, Triton, NumPy and cuda-bindings.
gpu-check: mirror
	@PYTHONPATH=build/mirror:tests $(PYTHON) -P -m gpu_check

lint: .venv/.tests node_modules/.installed mirror
	node_modules/.bin/eslint .
	node_modules/.bin/tsc
	node_modules/.bin/prettier --check "trt_vos/studio/page/*.js" eslint.config.js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/mirror && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p trt_vos
	cd build/mirror && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

bench: .venv/.tools
	$(BIN)/python benchmarks/models.py
	$(TRT_VOS) build --no-detector --out build/bench/default
	PYTHONPATH=tests $(BIN)/python benchmarks/pipeline.py build/bench/default
	$(BIN)/python benchmarks/local_attention.py

node_modules/.installed: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

# Not made again after an installation: the studio's result belongs to these very bytes.
$(DEMO)/clip.mp4: | .venv/.tools
	$(BIN)/python -m trt_vos.scene $(DEMO)

.venv/.tools: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trt-vos needs Python 3.11 or later; set PYTHON=")'
	$(PYTHON) -m venv $(if $(IS_JETSON),--system-site-packages) .venv
	@echo "Installing into .venv; this takes a few minutes, once."
	$(PIP) -c constraints.txt -e '.[build,exr,openvino,server,$(EXTRAS_$(CUDA)_$(TENSORRT))]'
	$(MATCH_BINDINGS)
	touch $@

.venv/.tests: .venv/.tools .venv/.datumaro
	$(PIP) -c constraints.txt -e '.[dev,ray]'
	$(MATCH_BINDINGS)
	if [ "$$(uname -sm)" = "Linux x86_64" ]; then for version in 10.16.1.11 11.4.0.106; do \
		$(PIP) --no-deps --upgrade --target ".venv/tensorrt-$${version%%.*}-bindings" \
		"tensorrt-cu13-bindings==$$version" || exit; done; fi
	touch $@

# Datumaro reads our data sets in the tests. It needs older packages than we do.
.venv/.datumaro:
	$(PYTHON) -m venv .venv/datumaro
	.venv/datumaro/bin/pip install --disable-pip-version-check --quiet --no-compile datumaro==1.13.12
	touch $@
