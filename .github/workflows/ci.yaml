name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make lint
      - run: make test test-slow
  # Windows, and macOS on ARM. The tests that send signals or use other POSIX calls are left to the job above.
  laptops:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m venv .venv && echo "$(python -c 'import os; print(os.path.abspath(".venv/" + ("Scripts" if os.name == "nt" else "bin")))')" >> "$GITHUB_PATH"
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - run: python train.py hydra.run.dir=first trainer.max_epochs=2
      - run: python train.py resume=first trainer.max_epochs=3
      - run: python -m cropmill evaluate ckpt=first
      - run: python train.py -m seed=0,1 sweep.parallel=2 trainer.max_epochs=1
      - run: python -m pytest tests/augment/test_kernels.py tests/data/test_decoding.py tests/data/test_loader.py tests/models tests/runs
