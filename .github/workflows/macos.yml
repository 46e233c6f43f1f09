# Metal's tests run only where the runner has an Apple GPU. Apple's compiler checks the source in any case.
name: macOS
on: [push, pull_request]

jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          brew install cmake ninja xxhash opencl-headers vulkan-headers spirv-headers jansson libzip dlpack cmocka
          pip install -r tests/requirements.txt
      - name: Build
        run: |
          export CPATH="$(brew --prefix)/include" LIBRARY_PATH="$(brew --prefix)/lib"
          cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$(brew --prefix opencl-headers)" -DPython_EXECUTABLE="$(which python)"
          cmake --build build
      - name: C tests
        run: ctest --test-dir build --output-on-failure --no-tests=error
      - name: Python tests
        env:
          SPRAT_MORE_DEVICES: metal
        run: >
          python -m pytest -q -n auto -k "cpu or apples_compiler or (metal and not test_metal)"
          tests/python/test_{metal,node_suite,onnx_operators,onnx_control,tensor,gradients}.py
      - name: Random graphs on Metal
        run: |
          if build/sprat devices | grep -q 'metal:apple7'; then build/tests/test_random_graphs metal 0 100; fi
