#!/bin/bash
# Runs every GPU test and benchmark, or the stages named, with the programs in $SPRAT_BUILD (default build/).
# It builds and installs nothing, goes on after a failure, and fails if any stage did.
# Set $SPRAT_ALL_NODE_TESTS to nothing to run only a sample of ONNX's node tests.
#
# usage: bench/gpu.sh [tests] [check] [sanitize] [repeat] [vulkan] [opencl] [bench] [matmul] [attention] [zoo]
set -u
cd "$(dirname "$0")/.." || exit
export SPRAT_BUILD=${SPRAT_BUILD:-build} PYTHONUNBUFFERED=1
sprat=$SPRAT_BUILD/sprat
workloads=$SPRAT_BUILD/workloads
shared=${SPRAT_SHARED:-../shared}
python=${PYTHON:-python3}
jobs=$((($(nproc) + 1) / 2))

write_workloads() {
    [ "$(compgen -G "$workloads/*/test_data_set_0/output_0.pb" | wc -l)" -ge 10 ] || "$python" bench/make.py "$workloads"
}

check_cases() {
    write_workloads || return
    shopt -s nullglob
    printf '%s\0' "$workloads"/*/ "$shared"/{models,regressions}/*/ | xargs -0 -n 2 -P "$jobs" "$sprat" check "$@" |
        grep -v '^[0-9]* passed'
    return "${PIPESTATUS[1]}"
}

run_pytest() {
    local parallel=()
    "$python" -c 'import xdist' 2>/dev/null && parallel=(-n "$jobs")
    "$python" -m pytest -q "${parallel[@]}" "$@"
}

stage_tests() {
    write_workloads || return
    "$SPRAT_BUILD/tests/test_random_graphs" cuda || return
    for program in session custom failed_launch; do "$SPRAT_BUILD/tests/test_$program" || return; done
    SPRAT_ALL_NODE_TESTS=${SPRAT_ALL_NODE_TESTS-1} run_pytest -k cuda
}

stage_check() { check_cases --device cuda; }

stage_sanitize() {
    write_workloads || return
    for tool in memcheck racecheck; do
        printf '%s\0' "$workloads"/*-f16 | xargs -0 -n 1 -P "$jobs" \
            compute-sanitizer --tool "$tool" --error-exitcode 1 "$sprat" check --device cuda || return
    done
}

stage_repeat() { write_workloads && "$python" bench/same_bits.py "$workloads"/*-f16; }

stage_matmul() { "$python" bench/matmul.py; }

stage_attention() { "$python" bench/attention_gpu.py; }

stage_zoo() { "$python" bench/zoo_gpu.py; }

stage_vulkan() {
    if ! "$sprat" devices --device vulkan --json | grep -q '"gpu"'; then
        echo "skipped: there is no Vulkan GPU"
        return
    fi
    local status=0
    "$SPRAT_BUILD/tests/test_random_graphs" vulkan || status=1
    "$SPRAT_BUILD/tests/test_vulkan" || status=1
    SPRAT_ALL_VULKAN_TESTS=1 run_pytest -k vulkan || status=1
    check_cases --device vulkan || status=1
    "$python" bench/compare.py --device vulkan || status=1
    return $status
}

stage_opencl() {
    if ! "$sprat" devices --device opencl --json | grep -q '"gpu"'; then
        echo "skipped: there is no OpenCL GPU"
        return
    fi
    check_cases --device opencl && check_cases --device opencl --images
}

stage_bench() {
    "$sprat" devices --device cuda --bench
    "$python" bench/compare.py --device cuda --rate 0 20
}

"$sprat" devices || exit
[ $# -gt 0 ] || set -- tests check sanitize repeat vulkan opencl bench matmul attention zoo
failed=()
for stage in "$@"; do
    echo "== $stage (at $SECONDS s)"
    "stage_$stage" || failed+=("$stage")
done
echo "== done at $SECONDS s; failed: ${failed[*]:-none}"
[ ${#failed[@]} = 0 ]
