PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# With an NVIDIA driver, add the CuPy that matches the CUDA version of the torch just installed.
export CUPY_EXTRA = import shutil, torch; \
	print(f"[cuda{torch.version.cuda.split('.')[0]}]" if torch.version.cuda and shutil.which("nvidia-smi") else "")
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: lab test benchmark

lab: $(VENV)/lab.stamp $(VENV)/kernels.stamp
	$(BIN)/python -m pcstudio lab notebooks

test: $(VENV)/test.stamp $(VENV)/kernels.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest tests
	env -u PCSTUDIO_DATASET TQDM_DISABLE=1 $(BIN)/pytest --nbval-lax --nbval-current-env notebooks

benchmark: $(VENV)/lab.stamp $(VENV)/kernels.stamp
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/pids_speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/lab.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV); the first time takes a few minutes."
	$(INSTALL) torch numpy
	$(INSTALL) --editable ".$$($(BIN)/python -c "$$CUPY_EXTRA")"
	@touch $@

$(VENV)/test.stamp: $(VENV)/lab.stamp
	$(INSTALL) --editable ".[test]"
	@touch $@

# numba checks only a kernel's own file, so drop its cache when a helper changes.
$(VENV)/kernels.stamp: kernels/simd.py kernels/cpu.py kernels/code.py | $(BIN)/python
	rm -f kernels/__pycache__/*.nb[ic]
	@touch $@
