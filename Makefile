PYTHON ?= python3
# On a machine with an NVIDIA GPU: make demo EXTRAS=train,eval,dev,cuda (or cuda12, for drivers before 580)
EXTRAS ?= train,eval,dev
DATA ?= data
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

.PHONY: demo test test-all lint weights gpu-check

demo: $(INSTALLED)
	$(BIN)/mp3d predict data/sample.jpg --out out/demo --mesh --export html
	@echo "Open out/demo/viewer.html in a browser, or out/demo/pictures/sample.poses.jpg"

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
test: lint
	$(PYTEST) -m 'not slow'

# Run this before a release, and after a change to sharding, a training step or a guide.
test-all: lint
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The default model from scratch, into runs/posture/model. Run it again to resume.
# For a trial: make weights FLAGS='--run.steps 2 --run.batch-size 2' TEACHER=default
TEACHER ?= runs/keypoints_sparse/model
STAGES := lifter keypoints camera lens lifter_placed lifter_postures lifter_photos lifter_gravity \
	keypoints_refined keypoints_large keypoints_sparse keypoints_distilled dense_head dense_head_distilled \
	age posture
weights: $(INSTALLED)
	set -e; base=None; for name in $(STAGES); do \
		case $$name in \
			age|posture) own="--task.views.model $$base";; \
			keypoints_distilled) own="--task.sources.4.reader.teacher $(TEACHER)";; \
			dense_head_distilled) own="--task.with-bystanders.1.reader.teacher $(TEACHER)";; \
			*) own=;; \
		esac; \
		$(BIN)/python train.py configs/$$name.py --workdir runs/$$name --data '$(DATA)' --base $$base $$own $(FLAGS); \
		base=runs/$$name/model; \
	done

# Installs nothing, so that it works offline: make gpu-check PYTHON=.venv/bin/python
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mp3d_jax needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch '$@'
