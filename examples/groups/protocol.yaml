# python prepare.py && girm run
# The split is fixed, so replicates differ in their seeds alone. The interval also allows for new test rows.
version: 1
title: GroupDRO against pooled ERM, by the worst group

hypotheses:
  Robustness:
    arms: [groupdro]
    baseline: [erm-pooled, constant]
    strategy: worst-group
    outcome: {metric: accuracy, over: groups, aggregate: worst}

profiles:
  main:
    seed: 1
    experiments:
      birds:
        data:
          name: table
          path: birds.csv
          label_column: y
          features: [bird, background]
          split_column: split
          group_columns: [y, place]
        network: {name: mlp, depth: 1, width: 16}
        arms: [erm-pooled, groupdro]
        replicates: 10
        trials: 3
        evaluation: {checkpoints: 3}
        search: {lr: {log_uniform: [3e-3, 3e-2]}, weight_decay: 1e-4, batch_size: 64, steps: 150}
