name: sample
channels: [pytorch, defaults]
dependencies:
  - python=3.8
  - pytorch=1.10.2=py3.8_cuda11.3_cudnn8.2.0_0
  - cudatoolkit=11.3
  - docker-py
  - msgpack-python>=1.0
  - pywin32  # [win]
  - pip:
      - six==1.16.0
