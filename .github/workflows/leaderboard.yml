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
      # For a pull request this is its merge commit, with both parents.
      - uses: actions/checkout@v7
        with:
          path: proposed
          fetch-depth: 2
          persist-credentials: false
      # The checker comes from the base branch, so none of a pull request's Python is run. That branch is the merge
      # commit's first parent. The event's base.sha can be older, and would blame the pull request for later commits.
      - name: Check out the base
        env:
          BASE: ${{ github.event_name == 'pull_request' && 'HEAD^1' || 'HEAD' }}
        run: git -C proposed worktree add --detach ../base "$BASE"
      # GitHub calls an organisation's private members CONTRIBUTOR. Only people with write access can push a branch to
      # this repository, so such a branch passes whatever its author is called.
      - name: Only maintainers verify entries and name boards
        if: >-
          github.event_name == 'pull_request' &&
          github.event.pull_request.head.repo.full_name != github.repository &&
          !contains(fromJSON('["OWNER", "MEMBER", "COLLABORATOR"]'), github.event.pull_request.author_association)
        run: |
          if ! git -C proposed diff --exit-code --stat HEAD^1 HEAD -- leaderboard/verified leaderboard/boards.toml; then
            echo "::error::Only maintainers change these files. If you are one, push the branch to this repository."
            exit 1
          fi
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: base/constraints.txt
      - run: pip install -c base/constraints.txt ./base
      - run: mpc-bench leaderboard check --leaderboard proposed/leaderboard
      - if: github.event_name == 'push'
        env:
          MPC_BENCH_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
        run: mpc-bench leaderboard site --leaderboard proposed/leaderboard --out site
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v5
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
        uses: actions/deploy-pages@v5
