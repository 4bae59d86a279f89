# Each target installs what it needs; see scripts/require.sh.
BUILD := build/release
VENV := .venv
PEERS := build/peers
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CONFIGURE = cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
WORKLOADS ?= mlp cnn resnet18 mobilenet_v2 minilm distilgpt2 lstm

.PHONY: all demo build-tests test test-models test-neon bench format clean

all:
	@scripts/require.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target intaglio_cli

demo:
	@scripts/require.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target fashion_mnist
	folder=$$(scripts/fashion-mnist.sh) && $(BUILD)/examples/fashion_mnist "$$folder" build/fashion-mnist.onnx

$(VENV)/installed: tests/requirements.txt
	@scripts/require.sh build test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r tests/requirements.txt
	@touch $@

# ONNX's two sets of tests from PyTorch, out of the last release that has them.
$(VENV)/onnx-pytorch: | $(VENV)/installed
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --only-binary onnx --upgrade --target $@.wheel onnx==1.23.2
	mv $@.wheel/onnx/backend/test/data $@
	rm -rf $@.wheel

build-tests: $(VENV)/installed
	@scripts/require.sh build test
	$(CONFIGURE) -DINTAGLIO_TESTS=ON -DINTAGLIO_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
	cmake --build $(BUILD) -j $(JOBS)

test: build-tests $(VENV)/onnx-pytorch
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	PATH="$(CURDIR)/$(BUILD):$$PATH" PYTHONPATH=$(CURDIR)/$(BUILD)/python $(VENV)/bin/python -m pytest

$(PEERS)/installed: benchmarks/requirements.txt
	@scripts/require.sh build test
	benchmarks/install-peers.sh $(PEERS)
	@touch $@

# PyTorch exports and records in its own environment, so the library is built for one Python only.
test-models: build-tests $(PEERS)/installed
	folder=$$($(PEERS)/bin/python tests/models/record.py) && \
	  $(PEERS)/bin/python tests/models/record_squashed.py "$$folder" && \
	  PATH="$(CURDIR)/$(BUILD):$$PATH" PYTHONPATH=$(CURDIR)/$(BUILD)/python $(VENV)/bin/python -m pytest tests/models --models="$$folder"

test-neon:
	@scripts/require.sh build neon
	$(MAKE) -f tests/cpp/neon.mk -j $(JOBS)

bench: $(PEERS)/installed
	@scripts/require.sh build
	$(PEERS)/bin/pip install --quiet . --config-settings=build-dir=build/wheel
	PATH="$(CURDIR)/$(PEERS)/bin:$$PATH" python benchmarks/race.py $(WORKLOADS) $(RACE_FLAGS)
	PATH="$(CURDIR)/$(PEERS)/bin:$$PATH" python benchmarks/first_step.py $(WORKLOADS)
	PATH="$(CURDIR)/$(PEERS)/bin:$$PATH" python benchmarks/latency.py

format: $(VENV)/installed
	@scripts/require.sh lint
	git ls-files -co --exclude-standard '*.cpp' '*.h' | xargs clang-format-19 -i
	$(VENV)/bin/ruff format

clean:
	rm -rf build $(VENV)
