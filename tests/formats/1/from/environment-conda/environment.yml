channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch-cpu=2.5.1
  - pip:
      - einops==0.7.0
