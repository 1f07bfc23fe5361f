# Needs Python 3.11 or later and a C compiler. Each target installs what it needs into .venv.
#   make test ARGS="-k parity"    passes options on to pytest; so do most other targets
#   make test PYTHON=python3.13   picks the Python of a new .venv
#   make cuda CUDA=12             tests and times the GPU kernels with CuPy for CUDA 12, not 13

PYTHON ?= python3
CUDA ?= 13
BIN := .venv/bin

.PHONY: example test test-slow sanitize fuzz neon nvrtc lint bench cuda reference build clean
.NOTPARALLEL:

example: .venv/has-plot build
	$(BIN)/python examples/recover_warp.py $(ARGS)

# One process runs on each core, so threads in NumPy's BLAS would only get in the way.
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n logical --maxprocesses 8 --dist worksteal

test: .venv/has-test build
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv/has-test build
	$(PYTEST) -m slow $(ARGS)

fuzz: .venv/has-test build
	PYTHONPATH=tests $(BIN)/python -m support.fuzz $(ARGS)

# These two builds each have a copy of the tree, so that they leave the ordinary one alone.
COPY = mkdir -p build/$@ && tar --create --exclude '*.so' --exclude __pycache__ setup.py \
	pyproject.toml README.md benchmarks docs examples generic include pyx tests thnn_cy \
	| tar --extract --directory build/$@

# The fill byte makes fresh memory NaN, so a result that depends on it is wrong. GCC 13's check of
# use after return gives stack frames too little alignment for AVX-512, so it is off.
SANITIZED = cd build/sanitize && PYTHONPATH=$$PWD:$$PWD/tests UBSAN_OPTIONS=halt_on_error=1 \
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS="detect_leaks=0 allocator_may_return_null=1 quarantine_size_mb=16 \
	detect_stack_use_after_return=0 malloc_fill_byte=255 max_malloc_fill_size=16777216"
RUN ?= -m pytest --capture=sys -m 'not cuda and not cuda_host'

sanitize: .venv/has-test
	$(COPY)
	cd build/$@ && CC=gcc THNN_CY_SANITIZE=1 THNN_CY_EMULATE_AVX512=1 \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	$(SANITIZED) $(abspath $(BIN))/python $(RUN) $(ARGS)

neon: .venv/has-test
	$(COPY)
	cd build/$@ && tests/support/neon.sh $(abspath $(BIN))/python $(ARGS)

bench: .venv/has-bench .venv/has-peers build
	$(BIN)/python -m benchmarks $(ARGS)

nvrtc: .venv/has-test .venv/has-nvrtc build
	$(BIN)/python -m pytest tests/interop/test_cuda_calls.py -k compiles_for_real_gpus $(ARGS)

# The tests would skip themselves without a GPU, so its absence is an error first.
cuda: .venv/has-test .venv/has-bench .venv/has-cuda$(CUDA) build
	$(BIN)/python -c 'from thnn_cy.cuda import load_cupy; load_cupy("make cuda")'
	$(BIN)/python -m pytest -m cuda
	for tool in memcheck initcheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
			$(BIN)/python -m pytest -q -m cuda tests/interop/test_cuda_kernels.py -k 'not 2_to_the_31' \
			|| exit; \
	done
	$(BIN)/python -m benchmarks cuda $(ARGS)

# cython-lint parses a .pxi only if it is called .pyx, and a file that it cannot parse leaves its
# exit status at 0. So it is given copies, and any output counts as a failure.
lint: .venv/has-lint build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf build/lint && mkdir build/lint && cp -R generic pyx build/lint
	find build/lint -name '*.pxi' | while read -r file; do mv $$file $$file.pyx; done
	! PATH="$(BIN):$$PATH" cython-lint $$(find build/lint -name '*.p[xy][dx]') 2>&1 | grep .
	$(BIN)/mypy

reference: .venv/has-tools
	$(BIN)/python pyx/expand.py > docs/reference.md

# Recompiles only what an edit touched.
build: .venv/has-tools
	$(BIN)/python setup.py --quiet build_ext --inplace

clean:
	rm -rf .venv build dist *.egg-info thnn_cy/*/*.so

.venv/has-tools: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -c 'import sys, tomllib; \
		print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
		< pyproject.toml > .venv/tools.txt
	$(BIN)/pip install --quiet --requirement .venv/tools.txt
	touch $@

# OpenVINO runs without the telemetry package that it depends on. MNN needs only NumPy, and of pnnx,
# ncnn's converter, only the program is used.
.venv/has-peers: .venv/has-tools
	$(BIN)/pip install --quiet --no-deps openvino MNN pnnx
	touch $@

.venv/has-%: .venv/has-tools
	@echo "Compiling thnn_cy, which takes a few minutes the first time"
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$*]'
	touch $@
