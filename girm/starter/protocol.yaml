# Every choice that can change a result. The first `girm run` freezes it.
version: 1
title: Does V-REx beat ERM at these three sites, each held out in turn?

hypotheses:
  Main:                           # any name
    arms: [vrex]                  # the contenders
    baseline: [erm, constant]     # all of these must be beaten
    strategy: training-domain     # how one trial is chosen for each arm and replicate
    outcome: {metric: accuracy, over: unseen, aggregate: mean}
    pool: splits                  # one test over all held-out sites
    scope: rows                   # for new rows from these sites; `domains` would ask about a new site

profiles:
  main:                           # one study; names its folders in runs/ and reports/
    seed: 1
    experiments:
      sites:
        data:
          name: table             # or folders, manifest, npz, pacs, ...: see `girm data list`
          path: data.csv          # made up. Put your own rows in its place
          label_column: label
          environment_column: site
          domains: [north, south, west]
          test: each              # hold each site out in turn
        network: {name: mlp, depth: 1, width: 16}
        # To try method.py: add `mine` here and under `Main`, and give --plugin method.py
        arms:
          - erm
          - {name: vrex, method: vrex, search: {penalty_weight: {log_uniform: [1, 100]}, warmup_fraction: 0.3}}
        replicates: 10            # fresh splits and seeds; a verdict needs 10
        trials: 3                 # hyperparameter draws, shared by all arms
        search:
          lr: {log_uniform: [3e-3, 3e-2]}
          weight_decay: 1e-4
          batch_size: 64
          steps: 150
