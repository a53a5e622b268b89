# The peers at their best. PyTorch is conda-forge's OpenBLAS build, because MKL is slow on AMD.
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
