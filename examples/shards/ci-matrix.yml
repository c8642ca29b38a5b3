# A GitHub Actions workflow for a repository that holds model.onnx and calibration/, on runners that
# have qtool installed. Preparing gives the same bytes every time, so each job does it for itself.
name: quantize
on: workflow_dispatch

jobs:
  calibrate:
    runs-on: self-hosted
    strategy:
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - run: qtool prepare model.onnx -o prepared.onnx
      - run: >
          qtool calibrate prepared.onnx -d calibration
          --shard ${{ matrix.shard }}/${{ strategy.job-total }} -o ${{ matrix.shard }}.stats
      # These files hold sample feeds, unless the qconfig sets calibration.keep_feeds to 0.
      - uses: actions/upload-artifact@v4
        with:
          name: stats-${{ matrix.shard }}
          path: ${{ matrix.shard }}.stats

  convert:
    needs: calibrate
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: stats-*
          merge-multiple: true
      - run: qtool prepare model.onnx -o prepared.onnx
      - run: qtool convert prepared.onnx -s *.stats -o model.int8.onnx
      - uses: actions/upload-artifact@v4
        with:
          name: quantized
          path: model.int8.*
