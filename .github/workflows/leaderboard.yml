name: Leaderboard

on:
  pull_request:
    paths: ["leaderboard/**"]
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      # The checker comes from the base branch, so nothing in a pull request is run.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha || github.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          path: proposed
          persist-credentials: false
      - name: Only maintainers verify entries and name boards
        if: >-
          github.event_name == 'pull_request' &&
          !contains(fromJSON('["OWNER", "MEMBER", "COLLABORATOR"]'), github.event.pull_request.author_association)
        run: |
          diff -rN base/leaderboard/verified proposed/leaderboard/verified
          diff base/leaderboard/boards.toml proposed/leaderboard/boards.toml
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: base/constraints.txt
      - run: pip install -c base/constraints.txt ./base
      - run: mpc-bench leaderboard check --leaderboard proposed/leaderboard
      - if: github.event_name == 'push'
        run: mpc-bench leaderboard site --leaderboard proposed/leaderboard --out site
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    if: github.event_name == 'push'
    needs: check
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    concurrency: pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
