# The peers at their best. `run` puts MKL in place of OpenBLAS on Intel's processors, and adds
# OpenVINO without the telemetry package that it depends on, and ggml built for this processor.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - libblas=*=*openblas
  - matplotlib-base
  - threadpoolctl
  - tqdm
  - pip
  - pip:
      - onnxruntime==1.32.0
      - onnx
      - transformers==5.27.1
