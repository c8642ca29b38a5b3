# ONNX Runtime on Arm, or on x86 with VNNI: weights keep all 8 bits
#
# On an x86 CPU without VNNI such a model loads and gives wrong answers.
extends: onnxruntime
saturates: false
costs: {avx2: null}
