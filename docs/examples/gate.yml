# Fails a pull request whose fine-tune is worse than its base model.
name: claims
on: pull_request
permissions:
  contents: read

env:
  BASE_MODEL: HuggingFaceTB/SmolLM2-360M-Instruct
  # A model or PEFT adapter folder in this repository.
  TUNED_MODEL: ./adapter
  PAPERCLAIMS_CACHE: .claims-cache

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Results are cached by content, so the base model is computed only once.
      - uses: actions/cache@v4
        with:
          path: |
            .claims-cache
            ~/.cache/huggingface
          key: claims-${{ github.sha }}
          restore-keys: claims-
      # It lists paperclaims, by its git address and a commit.
      - run: pip install -r requirements.txt
      - name: Measure the base model
        run: paperclaims run safety --model "$BASE_MODEL" --out base
      - name: Gate the fine-tune against it
        run: paperclaims run safety --model "$TUNED_MODEL" --baseline base --out tuned
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('tuned/report.md') != '' }}
        run: cat tuned/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: claims-report
          path: tuned
