# Each target installs what it needs; see scripts/require.sh.
BUILD := build/release
VENV := .venv
PEERS := build/peers
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CONFIGURE = cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
WORKLOADS ?= mlp cnn resnet18 mobilenet_v2 minilm distilgpt2 lstm
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
# Python, with this build's package and program.
PYTHON = PATH="$(CURDIR)/$(BUILD):$$PATH" PYTHONPATH=$(CURDIR)/$(BUILD)/python $(VENV)/bin/python
PYTEST = $(PYTHON) -m pytest --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile
SANITIZED = cmake -S . -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++-22 -DINTAGLIO_TESTS=ON -DINTAGLIO_CUDA=OFF

.PHONY: all install demo build-tests test test-graphs test-packages recordings test-models test-cuda test-gpu \
        test-sanitized test-threads fuzz test-neon test-slurm bench format clean

all:
	@scripts/require.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS) --target intaglio_cli

install:
	@scripts/require.sh build
	$(CONFIGURE)
	cmake --build $(BUILD) -j $(JOBS)
	cmake --install $(BUILD) --prefix $(PREFIX)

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
	$(PYTEST)

# The first 250 are among the tests.
test-graphs: build-tests
	$(PYTHON) -m tests.graphs --first 250 --count 5000 --seconds 60 --jobs $(JOBS)

# It leaves the stable-ABI package in build/abi3, which PyTorch's own Python can load.
test-packages: build-tests $(PEERS)/installed
	$(PYTEST) tests/packaging tests/docs
	PYTHONPATH=$(CURDIR)/build/abi3 $(PEERS)/bin/python -m pytest tests/torch

$(PEERS)/installed: benchmarks/requirements.txt
	@scripts/require.sh build test
	benchmarks/install-peers.sh $(PEERS)
	@touch $@

# PyTorch exports and records in its own environment. Each script keeps its work in a cache, and prints its folder.
recordings: $(PEERS)/installed
	$(PEERS)/bin/python tests/models/record.py > build/models.path
	$(PEERS)/bin/python tests/models/record_squashed.py "$$(cat build/models.path)"
	$(PEERS)/bin/python tests/cuda/export_yardstick.py > build/yardstick.path

test-models: build-tests recordings
	$(PYTHON) -m pytest tests/models --models="$$(cat build/models.path)"

test-cuda: build-tests recordings $(VENV)/onnx-pytorch
	$(PYTHON) tests/cuda/check.py $(BUILD) "$$(cat build/yardstick.path)"

test-gpu:
	scripts/check-gpu.sh tests

test-sanitized:
	@scripts/require.sh build test sanitize
	$(SANITIZED) -B build/sanitize -DINTAGLIO_SANITIZE=ON
	cmake --build build/sanitize -j $(JOBS) --target unit_tests allocation_test thread_test
	INTAGLIO_TEST_GRAPHS=60 ctest --test-dir build/sanitize -j $(JOBS) --output-on-failure

test-threads:
	@scripts/require.sh build test sanitize
	$(SANITIZED) -B build/threads -DINTAGLIO_SANITIZE=thread
	cmake --build build/threads -j $(JOBS) --target thread_test
	build/threads/tests/cpp/thread_test

fuzz: $(VENV)/onnx-pytorch
	@scripts/require.sh build test sanitize
	$(SANITIZED) -B build/sanitize -DINTAGLIO_SANITIZE=ON
	cmake --build build/sanitize -j $(JOBS) --target fuzz
	$(VENV)/bin/python tests/fuzz/run.py build/sanitize/tests/fuzz/fuzz --seconds $(FUZZ_SECONDS) --jobs $(JOBS) $(FUZZ_FLAGS)

test-slurm: build-tests
	@scripts/require.sh slurm
	INTAGLIO_TEST_LAUNCHER="srun --mpi=pmix --overcommit" OMPI_MCA_btl=self,vader scripts/with-slurm.sh \
	  env $(PYTEST) tests/python/test_distributed.py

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
	git ls-files -co --exclude-standard '*.c' '*.cpp' '*.h' | xargs clang-format-19 -i
	$(VENV)/bin/ruff format

clean:
	rm -rf build $(VENV)
