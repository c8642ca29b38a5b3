# What bench/export.py and examples/fashion-mnist/train.py need. Nothing is timed in here.
name: qtool-export
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pillow=12.3.0
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0
  - pip
  - pip:
      - huggingface-hub==2.8.0
      - onnx==1.24.0
      - onnx-ir==1.2.0
      - onnxruntime==1.32.0
      - onnxruntime-genai==0.18.0
      - onnxscript==0.7.2
      - piper-tts==1.8.0
      - timm==1.0.32
      - tokenizers==0.23.3
      - transformers==5.27.1
