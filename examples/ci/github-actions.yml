# Copy to .github/workflows/. It builds qtool from the checkout and runs quantize.sh.
# In your own repository, point the paths at your copy of qtool, such as a submodule.
name: Quantize
on: [push, pull_request]
permissions:
  contents: read
jobs:
  quantize:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - name: Build qtool
        run: make -C . deps all
      - name: Quantize and apply the gates
        run: examples/ci/quantize.sh
        env:
          QTOOL: build/qtool
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('quantized/report.md') != '' }}
        run: cat quantized/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the model and the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: quantized
          path: quantized/
