# shellcheck shell=bash disable=SC2154
# The stage of the operator library for ONNX Runtime. It follows the python stage, whose environment
# it adds to.

stage_onnxruntime() {
  local report=$work/onnxruntime.xml
  export PATH=$root/build/venv/package/bin:$PATH
  [[ $(command -v pytest) == "$root"/* ]] || die "the python stage must run first"
  pip install --quiet --disable-pip-version-check --no-compile onnx==1.24.0 onnxscript==0.7.2 \
    onnxruntime==1.32.0
  operator_library=$(scripts/onnx-runtime)
  # If it stayed, the next python stage would run these tests too, on a stale library.
  trap 'rm -f "$operator_library"' EXIT
  [[ $(nm -D --defined-only --just-symbols "$operator_library") == RegisterCustomOps ]] ||
    die "the operator library exports more than its entry point"
  OMP_NUM_THREADS=1 pytest -q --junitxml="$report" python/tests/test_onnx_*.py "$@"
  grep -q ' skipped="0"' "$report" || die "a test of the operator was skipped"
}

# Every family, and then the operator in the oldest release that it is built for.
stage_onnxruntime_weekly() {
  stage_onnxruntime -m 'slow or not checkpoints'
  pip install --quiet --disable-pip-version-check --no-compile onnxruntime==1.20.1
  pytest -q python/tests/test_onnx_*.py
}
