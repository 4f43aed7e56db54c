#!/usr/bin/env bash
# Everything that needs a GPU, the most valuable first, in under ten minutes. Each part has its own process and log,
# stops starting cases when its share of the time is spent, and adds to report.txt. A failure ends nothing else.
#
# Usage: benchmarks/on_gpu.sh [folder for the logs]. The package and its test extra must be importable.
# LIMIT=seconds changes the time for the whole run. DRY_RUN=1 allows a machine with no GPU.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${1:-build/gpu}
limit=${LIMIT:-570}
mkdir -p "$logs"
: >"$logs/report.txt"
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384
[ -n "${DRY_RUN:-}" ] || export QDP_REQUIRE_GPU=1
status=0

say() { tee -a "$logs/report.txt"; }

# A part ends at a percentage of the limit, so time that one leaves goes to the next.
part() { # name, percentage, command that takes --limit
  local name=$1 start=$SECONDS log="$logs/$1.log" seconds=$((limit * $2 / 100 - SECONDS))
  shift 2
  if [ "$seconds" -le 0 ]; then
    echo "== $name: not run, out of time" | say
    return
  fi
  # Only a case that hangs is killed.
  timeout --kill-after 5 $((seconds + 20)) "$@" --limit "$seconds" >"$log" 2>&1
  local code=$? failures outcome=FAILED
  failures=$(grep -E '^(FAILED|ERROR) ' "$log" | cut -d ' ' -f 1,2 | sort -u | head -n 20)
  if [ $code = 0 ]; then
    outcome=passed
  elif [ $code = 124 ] || [ $code = 137 ]; then
    outcome="KILLED in its last case"
  elif [ -z "$failures" ] && grep -q 'Interrupted: out of time' "$log"; then
    outcome="passed as far as it got"
  fi
  [[ $outcome = passed* ]] || status=1
  {
    echo "== $name: $outcome after $((SECONDS - start)) s ($log)"
    [ -z "$failures" ] || echo "$failures"
    grep '^| ' "$log" || tail -n 1 "$log" | awk 1
  } | say
}

pytest=(python3 -m pytest -p benchmarks.timed_tests -v --tb=short --continue-on-collection-errors)
parallel=("${pytest[@]}")
if [ "$(nproc)" -gt 2 ] && python3 -c 'import xdist' 2>/dev/null; then parallel+=(-n auto --dist worksteal); fi
suite() { part "benchmark-$1" "$2" python3 -m benchmarks "$1" --seconds 0.1 --json "$logs/$1.json"; }
mapfile -t suites < <(python3 -m benchmarks --list)

python3 -m qdp_plugins info 2>&1 | say
part main-job 10 "${pytest[@]}" tests/triton/test_main_job.py
part kernels 23 "${parallel[@]}" tests/triton tests/core tests/gram -k "triton and not (test_compile or test_large)"
for k in 0 1 2 3; do suite "${suites[k]}" $((34 + 7 * k)); done
part large 61 "${pytest[@]}" tests/triton/test_large.py
if command -v compute-sanitizer >/dev/null; then
  checked=("${pytest[@]}" tests/triton/test_sweeps.py -k full_size)
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 part memcheck 65 compute-sanitizer --tool memcheck --error-exitcode 1 "${checked[@]}"
  part racecheck 69 compute-sanitizer --tool racecheck --error-exitcode 1 "${checked[@]}"
else
  echo "== memcheck, racecheck: not run, compute-sanitizer is not on the PATH" | say
fi
part tests 82 "${parallel[@]}" --ignore tests/triton -k "not jax"
# Apart, since a host's JAX may be newer than the one that PennyLane supports.
part jax 86 "${parallel[@]}" --ignore tests/triton -k jax
for ((k = 4; k < ${#suites[@]}; k++)); do suite "${suites[k]}" $((86 + 14 * (k - 3) / (${#suites[@]} - 4))); done
exit $status
