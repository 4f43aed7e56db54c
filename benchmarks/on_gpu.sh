#!/usr/bin/env bash
# Everything that needs a GPU, most important first, with each part's time capped so that the whole takes under ten
# minutes. Usage: benchmarks/on_gpu.sh [folder for the logs]. The package and its test extra must be importable.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${1:-build/gpu}
mkdir -p "$logs"
export QDP_REQUIRE_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false GLIBC_TUNABLES=glibc.rtld.optional_static_tls=16384
status=0

part() { # name, seconds, command
  local name=$1 seconds=$2
  shift 2
  timeout "$seconds" "$@" >"$logs/$name.log" 2>&1
  local code=$?
  echo "== $name: exit $code after ${SECONDS}s"
  tail -n 4 "$logs/$name.log"
  [ $code = 0 ] || status=1
}

# One process per core also fills the kernel cache for the timed parts.
part tests 170 python3 -m pytest -q -n auto --dist worksteal --ignore tests/triton/test_compile.py --ignore tests/triton/test_large.py
part large 50 python3 -m pytest -q tests/triton/test_large.py
if command -v compute-sanitizer >/dev/null; then
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 part "$tool" 40 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      python3 -m pytest -q tests/core -k "triton and (full_size or wide_fused)"
  done
fi
part benchmarks $((590 - SECONDS)) python3 -m benchmarks --seconds 0.1 --json "$logs/benchmarks.json"
exit $status
