# Copy to .github/workflows/. Verifies prompt.md whenever a pull request edits it.
name: Verify the prompt

on:
  pull_request:
    paths: [prompt.md]

permissions:
  contents: read
  pull-requests: write

jobs:
  verify:
    # Pull requests from forks get no secrets, and should not spend your money.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    env:
      KITARU_API_URL: ${{ vars.KITARU_API_URL }}
      KITARU_API_KEY: ${{ secrets.KITARU_API_KEY }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The baseline is read from the base branch.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install tracegrad
        env:
          SOURCE: ${{ vars.TRACEGRAD_GIT_URL }}
        run: pip install "tracegrad-pipeline @ git+$SOURCE"

      # The sessions and the evaluator come from tracegrad.toml.
      # A push that leaves the prompt as it was finds the earlier run in Kitaru, and pays nothing.
      - name: Verify
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: >
          tracegrad verify --candidate prompt.md --base "$BASE" --confirm --max-cost 20
          --fail-on regression --fail-on 'incomparable>20%'

      - name: Write the reports
        id: reports
        if: ${{ !cancelled() }}
        run: |
          tracegrad report --format markdown --output report.md
          tracegrad report --format html --output report.html
          cat report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Comment
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: gh pr comment "$PULL_REQUEST" --body-file report.md --edit-last --create-if-none
      # The HTML report quotes recorded inputs and answers. Drop this step if not all who can read the repository may see them.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        with:
          name: tracegrad-report
          path: report.html
